//! The built-in scenarios end as they expect.

use crate::sandbox::Sandbox;

#[test]
fn minidb_safe() {
    let ran = Sandbox::new().run(&["minidb-safe"]).exits(0).says("100 states");
    assert_eq!(ran.entries().len(), 1);
}
