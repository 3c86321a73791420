//! Values under small numbers.

const PAGE_LEN: usize = 256;

/// An array that grows a page at a time. Doubling one of a million builds would copy them all,
/// and hold both copies meanwhile. A page that was never used takes no room.
#[derive(Debug)]
pub struct Slots<T> {
    pages: Vec<Option<Box<[Option<T>; PAGE_LEN]>>>,
    end: u32,
}

impl<T> Default for Slots<T> {
    fn default() -> Self {
        Self { pages: Vec::new(), end: 0 }
    }
}

impl<T> Slots<T> {
    /// The first number that was never used.
    pub fn end(&self) -> u32 {
        self.end
    }

    #[inline]
    pub fn get(&self, slot: u32) -> Option<&T> {
        self.pages.get(slot as usize / PAGE_LEN)?.as_ref()?[slot as usize % PAGE_LEN].as_ref()
    }

    #[inline]
    pub fn get_mut(&mut self, slot: u32) -> Option<&mut T> {
        self.pages.get_mut(slot as usize / PAGE_LEN)?.as_mut()?[slot as usize % PAGE_LEN].as_mut()
    }

    #[inline]
    pub fn entry(&mut self, slot: u32) -> &mut Option<T> {
        let page = slot as usize / PAGE_LEN;
        if slot >= self.end {
            self.end = slot + 1;
            self.pages.resize_with(page + 1, || None);
        }
        &mut self.pages[page].get_or_insert_with(Self::empty_page)[slot as usize % PAGE_LEN]
    }

    #[inline(never)]
    fn empty_page() -> Box<[Option<T>; PAGE_LEN]> {
        let page: Box<[_]> = (0..PAGE_LEN).map(|_| None).collect();
        page.try_into().ok().expect("it has a page's length")
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (u32, &T)> {
        let pages = self.pages.iter().enumerate().filter_map(|(at, it)| Some((at, it.as_ref()?)));
        pages.flat_map(|(page, slots)| {
            let slots = slots.iter().enumerate();
            slots.filter_map(move |(at, it)| Some(((page * PAGE_LEN + at) as u32, it.as_ref()?)))
        })
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (u32, &mut T)> {
        let pages = self.pages.iter_mut().enumerate();
        pages.filter_map(|(at, it)| Some((at, it.as_mut()?))).flat_map(|(page, slots)| {
            let slots = slots.iter_mut().enumerate();
            slots.filter_map(move |(at, it)| Some(((page * PAGE_LEN + at) as u32, it.as_mut()?)))
        })
    }
}
