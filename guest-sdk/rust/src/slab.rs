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

    #[inline]
    pub fn slot(&mut self, number: u32) -> &mut Option<T> {
        let (page, offset) = (number as usize / PAGE_LEN, number as usize % PAGE_LEN);
        if self.pages.get(page).is_none_or(|page| page.is_empty()) {
            self.add_page(page);
        }
        &mut self.pages[page][offset]
    }

    #[cold]
    fn add_page(&mut self, page: usize) {
        if page >= self.pages.len() {
            self.pages.resize_with(page + 1, Box::default);
        }
        self.pages[page] = (0..PAGE_LEN).map(|_| None).collect();
    }
}
