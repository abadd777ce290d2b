use std::sync::Arc;

use tower_keel::{RetryBudget, Verdict};
use tower_keel_core::internal::budget::{Account, Budget, RetryKind, Withdrawal};

use crate::{model, race};

fn of_each_kind(retries: u32, test: fn(RetryBudget)) {
    model(move || test(RetryBudget::ratio(0.0).reserve(retries).build().unwrap()));
    model(move || test(RetryBudget::token_bucket(retries.into()).build().unwrap()));
}

fn withdraw(budgets: &[&RetryBudget]) -> Option<Withdrawal> {
    Withdrawal::from_all(
        budgets.iter().map(|&budget| (budget.account(None), None)).collect(),
        RetryKind::Backoff,
    )
}

#[test]
fn no_overdraft() {
    of_each_kind(3, |budget| {
        let twice = move || [withdraw(&[&budget]), withdraw(&[&budget])];
        let (one, other) = race(twice.clone(), twice);
        assert_eq!(one.iter().chain(&other).flatten().count(), 3);
    });
}

#[test]
fn a_refund_is_neither_lost_nor_doubled() {
    of_each_kind(2, |budget| {
        let unsent = withdraw(&[&budget]).unwrap();
        let ((), taken) = race(|| drop(unsent), || withdraw(&[&budget]));
        assert_eq!((taken.is_some(), budget.balance()), (true, 1));
    });
}

#[test]
fn two_budgets_pay_together_or_not_at_all() {
    of_each_kind(1, |first| {
        let second = RetryBudget::token_bucket(1.0).build().unwrap();
        let (a, b) = (first.clone(), second.clone());
        let (one, other) = race(move || withdraw(&[&a, &b]), || withdraw(&[&second, &first]));
        let paid = one.iter().chain(&other).count() as u64;
        assert!(paid <= 1);
        assert_eq!([first.balance(), second.balance()], [1 - paid; 2]);
    });
}

#[test]
fn a_bucket_counts_successes_and_failures_at_once() {
    model(|| {
        let budget =
            RetryBudget::token_bucket(9.0).failure_cost(1.0).success_refill(2.0).build().unwrap();
        let account = budget.account(None);
        (0..4).for_each(|_| account.record(&Verdict::transient()));
        let other = Arc::clone(&account);
        race(move || other.record(&Verdict::success()), || account.record(&Verdict::transient()));
        // Six tokens, and a failure with its retry takes two.
        assert_eq!(budget.balance(), 3);
    });
}

#[test]
fn a_busy_budget_counts_each_deposit_once() {
    // The race begins with credit to spare, and with one deposit's worth.
    for before in [1024, 1024 + 15] {
        model(move || {
            let budget = RetryBudget::ratio(1.0).reserve(0).build().unwrap();
            let account: Arc<dyn Account> = budget.account(None);
            (0..before).for_each(|_| _ = account.deposit());
            let other = Arc::clone(&account);
            let ((), taken) = race(
                move || (0..2).for_each(|_| _ = other.deposit()),
                || (account.deposit(), withdraw(&[&budget])).1,
            );
            assert!(taken.is_some());
            assert_eq!(budget.balance(), before + 3 - 1);
        });
    }
}
