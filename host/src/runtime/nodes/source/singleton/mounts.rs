//! Lets a shared file source move to a host that has the same files in another folder.
//!
//! A file's position is stored under its path as the glob spells it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// The two folders, if that is all that two absolute globs differ in.
fn moved_folder(old: &str, new: &str) -> Option<(PathBuf, PathBuf)> {
    let (old, new) = (Path::new(old), Path::new(new));
    let in_common = old.iter().rev().zip(new.iter().rev()).take_while(|(a, b)| a == b).count();
    let (old, new) = (old.ancestors().nth(in_common)?, new.ancestors().nth(in_common)?);
    let is_folder =
        |it: &Path| it.is_absolute() && !it.to_string_lossy().contains(['*', '?', '[', '{']);
    (in_common > 0 && is_folder(old) && is_folder(new)).then(|| (old.into(), new.into()))
}

/// Gives the positions that were stored under the globs `old` the names that they have under `new`.
///
/// A folder that is among the host's `own` positions is no other host's mount: the config has been
/// pointed at other files.
pub fn respell(
    positions: BTreeMap<String, Vec<u8>>,
    (old, new): (&[String], &[String]),
    own: &BTreeMap<String, Vec<u8>>,
) -> BTreeMap<String, Vec<u8>> {
    let is_under = |name: &String, folder: &Path| Path::new(name).starts_with(folder);
    let moves = old.iter().zip(new).filter_map(|(old, new)| moved_folder(old, new));
    let moves = Vec::from_iter(moves.filter(|(from, _)| !own.keys().any(|it| is_under(it, from))));
    let respelt = |name: &String| {
        let (from, to) = moves.iter().find(|(from, _)| is_under(name, from))?;
        Some(to.join(Path::new(name).strip_prefix(from).ok()?).to_string_lossy().into_owned())
    };
    positions.into_iter().map(|(name, at)| (respelt(&name).unwrap_or(name), at)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_another_hosts_folder_is_respelt() {
        for (old, new, own, expected) in [
            ("/mnt/a/in/*.csv", "/data/in/*.csv", "/data/in/0.csv", "/data/in/1.csv"),
            ("/mnt/a/**/*.csv", "/mnt/b/**/*.csv", ".", "/mnt/b/in/1.csv"),
            ("/mnt/a/in/*.csv", "/mnt/a/in/*.csv", ".", "/mnt/a/in/1.csv"),
            ("/mnt/a/in/*.csv", "/mnt/a/**/*.csv", ".", "/mnt/a/in/1.csv"),
            ("/mnt/a/in/1.csv", "/mnt/a/in/2.csv", ".", "/mnt/a/in/1.csv"),
            ("/mnt/a/in/*.csv", "/mnt/b/in/*.csv", "/mnt/a/in/0.csv", "/mnt/a/in/1.csv"),
        ] {
            let named = |name: &str| BTreeMap::from([(name.to_owned(), vec![1])]);
            let globs = (&[old.to_owned()][..], &[new.to_owned()][..]);
            assert_eq!(respell(named("/mnt/a/in/1.csv"), globs, &named(own)), named(expected));
        }
    }
}
