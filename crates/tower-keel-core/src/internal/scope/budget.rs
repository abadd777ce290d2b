//! A budget's side of the scope.

use std::{mem, sync::Arc};

use super::{
    context::{on_exit, with},
    layers::{BudgetScope, Caller, Deposit, Layer},
    stack,
};
use crate::internal::budget::{Account, Dated};

impl BudgetScope {
    #[inline(always)]
    pub fn new(account: Option<Arc<dyn Account>>, caller: Caller) -> Self {
        Self { account, caller, deposit: Deposit::Due, dated: None, taken: false }
    }

    /// The budget is in the context until the result is dropped. The first time, this makes the deposit.
    #[inline(always)]
    pub fn enter(&mut self) -> Option<impl Sized> {
        self.account.as_ref()?;
        let outer = with(|context| {
            if self.deposit == Deposit::Due {
                self.deposit = Deposit::Made;
                self.dated =
                    self.account.as_ref().and_then(|account| match &mut context.layers[..] {
                        [] => account.deposit(),
                        above => deposit_beneath(account, above),
                    });
            }
            let empty = || Layer::Budget(Self::default());
            if let Layer::Budget(place) = context.layers.push(|place| !place.is_sender(), empty) {
                self.move_to(place);
            }
            mem::replace(&mut context.caller, Caller::Future)
        });
        Some(on_exit(move |context| {
            context.caller = outer;
            if let Some(Layer::Budget(place)) = context.layers.pop() {
                place.move_to(self);
            }
        }))
    }

    /// Field by field, since a wider copy of what was just written stalls the processor.
    #[inline(always)]
    fn move_to(&mut self, empty: &mut Self) {
        mem::swap(&mut self.account, &mut empty.account);
        (empty.caller, empty.deposit, empty.taken) = (self.caller, self.deposit, self.taken);
        empty.dated = self.dated;
    }
}

/// Makes the deposit, unless one of the layers `above` has.
#[inline(never)]
fn deposit_beneath(account: &Arc<dyn Account>, above: &mut [Layer]) -> Option<Dated> {
    let dated = (!is_deposited(account, above)).then(|| account.deposit())??;
    for layer in above {
        if let Layer::Sender(sender, ..) = layer {
            sender.passed.date(account, dated);
        }
    }
    Some(dated)
}

/// Tells the layers `above` that a call passes `account`, and returns whether one of them has
/// deposited it there.
fn is_deposited(account: &Arc<dyn Account>, above: &mut [Layer]) -> bool {
    let (first_payer, mut deposited) = (stack::first_payer(above), false);
    for (at, layer) in above.iter_mut().enumerate() {
        match layer {
            Layer::Budget(outer) => {
                let same = outer.account.as_ref().is_some_and(|own| Arc::ptr_eq(own, account));
                if same && outer.deposit == Deposit::Made {
                    (outer.deposit, deposited) = (Deposit::Shared, true);
                }
            }
            Layer::Sender(sender, attempt, _) => {
                deposited |= sender.passed.note(account, attempt.number, at >= first_payer);
            }
        }
    }
    deposited
}
