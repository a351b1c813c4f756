//! The standard's definition of a type map, and random types built both ways.

use fastrand::Rng;
use rmpi_datatype::{Builtin, Datatype};

use crate::of;

#[derive(Clone, Debug, Default)]
pub struct TypeMap(pub Vec<(Builtin, isize)>);

impl TypeMap {
    pub fn data(&self) -> impl Iterator<Item = (Builtin, isize)> {
        self.0
            .iter()
            .copied()
            .filter(|(element, _)| element.size() > 0)
    }

    /// The displacement of each byte of the packed stream.
    pub fn bytes(&self) -> Vec<isize> {
        self.data()
            .flat_map(|(element, at)| at..at + element.size() as isize)
            .collect()
    }

    fn markers(&self, kind: Builtin) -> impl Iterator<Item = isize> {
        self.0
            .iter()
            .filter(move |entry| entry.0 == kind)
            .map(|entry| entry.1)
    }
}

#[derive(Clone, Debug)]
pub struct Sample {
    pub datatype: Datatype,
    pub map: TypeMap,
}

impl Sample {
    pub fn random(rng: &mut Rng, depth: usize) -> Sample {
        if depth == 0 {
            return Sample::random_builtin(rng);
        }
        let item = Sample::random(rng, depth - 1);
        let (base, extent) = (&item.datatype, item.datatype.extent());
        let (count, len, stride) = (rng.usize(0..5), rng.usize(1..4), rng.isize(-4..7));
        let blocks: Vec<_> = (0..count)
            .map(|_| (rng.usize(0..4), rng.isize(-9..30)))
            .collect();
        let regular = |stride| {
            (0..count as isize)
                .map(|index| (len, index * stride))
                .collect::<Vec<_>>()
        };
        let (datatype, map) = match rng.u8(0..7) {
            0 => (base.contiguous(count), item.placed([(count, 0)])),
            1 => (
                base.vector(count, len, stride),
                item.placed(regular(stride * extent)),
            ),
            2 => (
                base.hvector(count, len, stride * 7),
                item.placed(regular(stride * 7)),
            ),
            3 => (
                base.indexed(blocks.clone()),
                item.placed(blocks.iter().map(|&(n, at)| (n, at * extent))),
            ),
            4 => (base.hindexed(blocks.clone()), item.placed(blocks)),
            5 => {
                let (lower, extent) = (rng.isize(-8..8), rng.isize(-8..64));
                let markers = [
                    (Builtin::LowerBound, lower),
                    (Builtin::UpperBound, lower + extent),
                ];
                (
                    base.resized(lower, extent),
                    TypeMap(item.map.data().chain(markers).collect()),
                )
            }
            _ => {
                let fields: Vec<_> = blocks
                    .iter()
                    .map(|&(n, at)| (n, at * 8, Sample::random(rng, depth - 1)))
                    .collect();
                let map = fields
                    .iter()
                    .flat_map(|(n, at, field)| field.placed([(*n, *at)]).0)
                    .collect();
                (
                    Datatype::structure(
                        fields
                            .into_iter()
                            .map(|(n, at, field)| (n, at, field.datatype)),
                    ),
                    TypeMap(map),
                )
            }
        };
        Sample {
            datatype: datatype.unwrap(),
            map,
        }
    }

    fn random_builtin(rng: &mut Rng) -> Sample {
        use Builtin::*;
        let builtin = rng
            .choice([U8, I16, I32, F64, ComplexF64, DoubleInt, ShortInt])
            .unwrap();
        let map = match builtin {
            DoubleInt => vec![(F64, 0), (I32, 8)],
            ShortInt => vec![(I16, 0), (I32, 4)],
            _ => vec![(builtin, 0)],
        };
        Sample {
            datatype: of(builtin),
            map: TypeMap(map),
        }
    }

    /// The map of blocks of this type, given as (items, displacement).
    pub fn placed(&self, blocks: impl IntoIterator<Item = (usize, isize)>) -> TypeMap {
        let extent = self.datatype.extent();
        let origins = blocks
            .into_iter()
            .flat_map(|(count, at)| (0..count as isize).map(move |index| at + index * extent));
        TypeMap(
            origins
                .flat_map(|origin| {
                    self.map
                        .0
                        .iter()
                        .map(move |&(element, at)| (element, origin + at))
                })
                .collect(),
        )
    }

    /// The bounds that markers fix, if there are any.
    pub fn fixed_bounds(&self) -> Option<(isize, isize)> {
        self.map
            .markers(Builtin::LowerBound)
            .min()
            .zip(self.map.markers(Builtin::UpperBound).max())
    }
}

/// Runs `check` on seeded random types.
pub fn for_samples(check: impl Fn(&mut Rng, &Sample)) {
    for seed in 0..2000 {
        let mut rng = Rng::with_seed(seed);
        let sample = Sample::random(&mut rng, seed as usize % 4);
        check(&mut rng, &sample);
    }
}
