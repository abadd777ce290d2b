use std::any::Any;

/// Replaces `value` by `change(value)` if it is a `T`, and tells whether it was.
pub(super) fn change_if<T: Clone + 'static>(
    value: &mut dyn Any,
    change: impl FnOnce(T) -> T,
) -> bool {
    value.downcast_mut::<T>().map(|value| *value = change(value.clone())).is_some()
}
