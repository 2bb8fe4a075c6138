//! Writing the ledger's balances over those of a store.

use weirlock_core::Lot;

use super::*;

fn balance() -> impl Strategy<Value = Balance> {
    let lot = (0..4_u64, 0..9_u64).prop_map(|(days, left)| Lot { ends: START + days * DAY, left });
    let numbers = [0..2_u64, 0..3, 0..3, 0..20, 0..9, 0..9, 0..20];
    (numbers, vec(lot, 0..4))
        .prop_map(|(numbers, lots)| Balance { lots, ..Balance::from_numbers(&numbers) })
}

#[test]
fn the_table_and_redis_agree() {
    let url = rig::start("single");
    let clock = Clock::default();
    clock.set(Some(START));
    let open =
        |url| Shield::builder().store(url).clock(clock.clone()).isolated(true).build().unwrap();
    let shields = ["memory://", &url].map(open);
    let controls = std::cell::RefCell::new(shields.each_ref().map(|shield| (shield.0.control)()));
    let result = runner(300).run(&vec(balance(), 2..6), |balances| {
        let key = (Subject::of(&rig::fresh_name(), 64), 1);
        let [table, redis] = &mut *controls.borrow_mut();
        for balance in balances {
            let one = [(key, balance)];
            prop_assert_eq!(table.restore(&one).unwrap(), redis.restore(&one).unwrap());
        }
        Ok(())
    });
    result.unwrap_or_else(|failure| panic!("{failure}"));
}
