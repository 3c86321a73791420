//! A stage that halves the width and height of a JPEG or PNG, and keeps its format.

use std::io::Cursor;

use image::codecs::{jpeg::JpegEncoder, png::PngEncoder};
use image::{DynamicImage, ImageDecoder, ImageEncoder, ImageFormat, ImageReader};
use millrace_guest::{Message, Output, Result, ResultExt};

const JPEG_QUALITY: u8 = 85;

fn thumbnail(message: &Message, out: &mut Output) -> Result {
    let reader = ImageReader::new(Cursor::new(message.bytes())).with_guessed_format()?;
    let format = reader.format();
    let mut decoder = reader.into_decoder().context("not a JPEG or PNG")?;
    let (orientation, colours) = (decoder.orientation()?, decoder.icc_profile()?);
    let image = DynamicImage::from_decoder(decoder)?;

    let mut small = image.thumbnail_exact(image.width().div_ceil(2), image.height().div_ceil(2));
    // A camera only tags which way up a photo goes, and the tag is not copied.
    small.apply_orientation(orientation);

    let mut file = Vec::new();
    match format {
        Some(ImageFormat::Jpeg) => {
            encode(&small, colours, JpegEncoder::new_with_quality(&mut file, JPEG_QUALITY))?
        }
        _ => encode(&small, colours, PngEncoder::new(&mut file))?,
    }
    out.emit(file)?;
    Ok(())
}

fn encode(
    image: &DynamicImage,
    colours: Option<Vec<u8>>,
    mut encoder: impl ImageEncoder,
) -> Result {
    if let Some(profile) = colours {
        encoder.set_icc_profile(profile)?;
    }
    Ok(image.write_with_encoder(encoder)?)
}

millrace_guest::export_stage!(fn thumbnail);

#[cfg(test)]
mod tests {
    use millrace_guest::testing::process;

    use super::*;

    fn halved(file: &[u8]) -> (ImageFormat, u32, u32) {
        let small = &process(&mut thumbnail, file).unwrap()[0].value;
        let image = image::load_from_memory(small).unwrap();
        (image::guess_format(small).unwrap(), image.width(), image.height())
    }

    #[test]
    fn halves_each_format_and_never_to_nothing() {
        for format in [ImageFormat::Png, ImageFormat::Jpeg] {
            for (width, height, expected) in [(40, 30, (format, 20, 15)), (5, 1, (format, 3, 1))] {
                let mut file = Cursor::new(Vec::new());
                DynamicImage::new_rgb8(width, height).write_to(&mut file, format).unwrap();
                assert_eq!(halved(file.get_ref()), expected);
            }
        }
    }

    #[test]
    fn turns_a_tagged_photo_upright() {
        let quarter_turn = b"MM\0\x2a\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0";
        let mut file = Vec::new();
        let mut encoder = JpegEncoder::new(&mut file);
        encoder.set_exif_metadata(quarter_turn.to_vec()).unwrap();
        DynamicImage::new_rgb8(40, 20).write_with_encoder(encoder).unwrap();
        assert_eq!(halved(&file), (ImageFormat::Jpeg, 10, 20));
    }

    #[test]
    fn fails_what_is_not_an_image() {
        assert!(
            process(&mut thumbnail, "hello")
                .unwrap_err()
                .to_string()
                .starts_with("not a JPEG or PNG")
        );
    }
}
