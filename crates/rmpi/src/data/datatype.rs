//! The types that travel as their bytes, and their layouts.
#![allow(unsafe_code)]

use std::any::TypeId;
use std::collections::BTreeMap;
use std::sync::{PoisonError, RwLock};

use rmpi_datatype::Builtin;

use crate::{ExactSum, Layout};

/// A type that travels as its bytes: a number, an array, or a struct that derives this trait.
///
/// ```
/// #[derive(Clone, Copy, Debug, PartialEq, rmpi::Datatype)]
/// struct Particle {
///     species: u8,
///     position: [f64; 3],
/// }
///
/// # let world = rmpi::init()?;
/// let mine = Particle { species: 2, position: [0.5, 0.0, 1.0] };
/// let all = world.allgather(&mine)?;
/// assert_eq!(all[world.rank()], mine);
/// # Ok::<(), rmpi::Error>(())
/// ```
///
/// Fields travel in the order of their declaration, and padding is neither read nor sent. A
/// `#[repr(C)]` struct without padding is the fastest, since it needs no packing. A field marked
/// `#[datatype(pod)]` may be of any `bytemuck::Pod` type; see [`Pod`](crate::Pod).
///
/// A peer may send any bits, so `bool`, `char`, enums and references are not datatypes. They
/// travel as [objects](crate::Communicator::send_object), which are checked on arrival.
///
/// # Safety
/// Every bit pattern is a valid value. `layout` describes only initialised bytes inside the value,
/// has the value's size as its extent, and never changes. `Self` is `Element` or an array of them.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a datatype",
    note = "a datatype is valid for every bit pattern: a number, an array, or a struct with `#[derive(rmpi::Datatype)]`",
    note = "wrap another crate's `bytemuck::Pod` type in `rmpi::Pod`, or mark the field `#[datatype(pod)]`",
    note = "any serde value can travel with `send_object` and `recv_object`"
)]
pub unsafe trait Datatype: Copy + Send + Sync + 'static {
    /// What one value counts as a sequence of: `T` for `[T; N]`, and otherwise `Self`.
    type Element: Datatype;

    /// Where the bytes of a value lie.
    fn layout() -> Layout;
}

/// A value and where it was found, for [`MinLoc`](crate::op::MinLoc) and
/// [`MaxLoc`](crate::op::MaxLoc).
///
/// ```
/// # let world = rmpi::init()?;
/// let mine = rmpi::Located { value: 0.5, index: world.rank() };
/// let least = world.allreduce(&mine, rmpi::op::MinLoc)?;
/// world.broadcast(&mut 1, least.index)?;
/// # Ok::<(), rmpi::Error>(())
/// ```
///
/// The index is a `usize`, or an `i32` as in C's `MPI_DOUBLE_INT` and its kin.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(C)]
pub struct Located<T, I = i32> {
    /// What is compared.
    pub value: T,
    /// A rank or any other index. The least wins a tie.
    pub index: I,
}

macro_rules! builtin_datatypes {
    ($($type:ty: $builtin:ident),* $(,)?) => {$(
        // SAFETY: the type consists of numbers, which the predefined layout describes.
        unsafe impl Datatype for $type {
            type Element = Self;

            #[inline]
            fn layout() -> Layout {
                Layout::builtin(Builtin::$builtin)
            }
        }
    )*};
}

builtin_datatypes! {
    u8: U8, u16: U16, u32: U32, u64: U64, u128: U128,
    i8: I8, i16: I16, i32: I32, i64: I64, i128: I128,
    f32: F32, f64: F64, ExactSum: ExactSum,
    Located<f32>: FloatInt, Located<f64>: DoubleInt,
    Located<i16>: ShortInt, Located<i32>: IntInt, Located<i64>: LongInt,
}

#[cfg(target_pointer_width = "64")]
builtin_datatypes! {
    usize: U64, isize: I64,
    Located<f32, usize>: F32Index, Located<f64, usize>: F64Index,
    Located<i16, usize>: I16Index, Located<i32, usize>: I32Index,
    Located<i64, usize>: I64Index, Located<isize, usize>: I64Index,
    Located<u32, usize>: U32Index, Located<u64, usize>: U64Index, Located<usize, usize>: U64Index,
}

#[cfg(feature = "complex")]
builtin_datatypes!(crate::Complex<f32>: ComplexF32, crate::Complex<f64>: ComplexF64);

#[cfg(feature = "half")]
builtin_datatypes!(half::f16: F16, half::bf16: Bf16);

// SAFETY: an array is its items side by side.
unsafe impl<T: Datatype, const N: usize> Datatype for [T; N] {
    type Element = T;

    fn layout() -> Layout {
        cached_layout(|| {
            (T::layout().contiguous(N))
                .expect("an array fits in memory and nests within the limit of layouts")
        })
    }
}

/// The layout of the field of a `T` that the function points to.
pub fn field_layout<T, Field: Datatype>(_: fn(&T) -> *const Field) -> Layout {
    Field::layout()
}

/// The layout of a `T` with fields of these offsets and layouts.
pub fn struct_layout<T>(fields: &[(usize, Layout)]) -> Layout {
    for (offset, layout) in fields {
        let end = offset.checked_add_signed(layout.extent());
        assert!(
            end.is_some_and(|end| end <= size_of::<T>()),
            "a field lies outside its struct"
        );
    }
    let fields = (fields.iter()).map(|(offset, layout)| (1, *offset as isize, layout.clone()));
    Layout::structure(fields)
        .and_then(|layout| layout.resized(0, size_of::<T>() as isize))
        .expect("a struct fits in memory and nests within the limit of layouts")
}

/// The layout of an instance of a generic type, whose packing plan is compiled only once.
///
/// The key is the type of the closure, which differs between instances and which no other code can
/// name, so nothing can plant a wrong layout.
pub fn cached_layout<F: FnOnce() -> Layout + 'static>(build: F) -> Layout {
    static LAYOUTS: RwLock<BTreeMap<TypeId, Layout>> = RwLock::new(BTreeMap::new());
    let key = TypeId::of::<F>();
    let known = LAYOUTS.read().unwrap_or_else(PoisonError::into_inner);
    if let Some(layout) = known.get(&key) {
        return layout.clone();
    }
    drop(known);
    let layout = build();
    let mut known = LAYOUTS.write().unwrap_or_else(PoisonError::into_inner);
    known.entry(key).or_insert(layout).clone()
}
