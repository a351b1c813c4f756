//! Sizes, bounds, padding and overflow.

use rmpi_datatype::Builtin::*;
use rmpi_datatype::{Datatype, DatatypeError};

use crate::model::for_samples;
use crate::of;

#[test]
fn sizes_and_bounds_follow_the_type_map() {
    for_samples(|_, sample| {
        let (datatype, places) = (&sample.datatype, sample.map.bytes());
        assert_eq!(datatype.size(), places.len());
        let lowest = places.iter().min().copied().unwrap_or(0);
        let end = places.iter().max().map_or(0, |highest| highest + 1);
        assert_eq!(
            (datatype.true_lower_bound(), datatype.true_extent()),
            (lowest, end - lowest)
        );
        match sample.fixed_bounds() {
            Some(bounds) => assert_eq!((datatype.lower_bound(), datatype.upper_bound()), bounds),
            None => assert!(datatype.lower_bound() == lowest && datatype.upper_bound() >= end),
        }
    });
}

#[test]
fn pairs_and_structs_are_padded_as_in_c() {
    for (pair, size, extent) in [
        (DoubleInt, 12, 16),
        (ShortInt, 6, 8),
        (LongDoubleInt, 20, 32),
        (IntInt, 8, 8),
    ] {
        assert_eq!((of(pair).size(), of(pair).extent()), (size, extent));
    }
    for (first, extent) in [(F64, 16), (ComplexF32, 12), (I16, 10)] {
        assert_eq!(
            Datatype::structure([(1, 0, of(first)), (1, 8, of(Char))])
                .unwrap()
                .extent(),
            extent
        );
    }
}

#[test]
fn markers_fix_the_bounds_and_are_inherited() {
    let marked = Datatype::structure([
        (1, -3, of(LowerBound)),
        (1, 0, of(I32)),
        (1, 6, of(UpperBound)),
    ])
    .unwrap();
    let two = marked.contiguous(2).unwrap();
    assert_eq!(
        (two.lower_bound(), two.upper_bound(), two.true_extent()),
        (-3, 15, 13)
    );
    let with_more = Datatype::structure([(1, 0, marked), (1, 100, of(F64))]).unwrap();
    assert_eq!(with_more.extent(), 9);
}

#[test]
fn overflow_is_an_error() {
    let double = of(F64);
    for result in [
        double.contiguous(1 << 60),
        double.vector(2, 1, isize::MAX),
        double.hvector(usize::MAX, 1, 0),
        double.hvector(3, 1, isize::MIN),
        double.hindexed([(1, isize::MAX)]),
        double.hindexed([(1, isize::MIN), (1, 0)]),
        double.resized(1, isize::MAX),
    ] {
        assert_eq!(result, Err(DatatypeError::Overflow));
    }
    assert!(double.packed_size(1 << 60).is_err() && double.span(1 << 61).is_err());
}
