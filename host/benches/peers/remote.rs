pub fn rates() {}
