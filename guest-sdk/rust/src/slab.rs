//! Values under small numbers.

const PAGE_LEN: usize = 256;

/// An array that grows a page at a time. WASM memory never shrinks, so one that grew by doubling
/// would hold on to several times what its values need.
pub(crate) struct Slab<T> {
    pages: Vec<Box<[Option<T>]>>,
}

impl<T> Slab<T> {
    pub fn new() -> Self {
        Self { pages: Vec::new() }
    }

    pub fn slot(&mut self, number: u32) -> &mut Option<T> {
        let (page, offset) = (number as usize / PAGE_LEN, number as usize % PAGE_LEN);
        if page >= self.pages.len() {
            self.pages.resize_with(page + 1, Box::default);
        }
        let page = &mut self.pages[page];
        if page.is_empty() {
            *page = (0..PAGE_LEN).map(|_| None).collect();
        }
        &mut page[offset]
    }
}
