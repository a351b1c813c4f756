//! What can be wrong with a datatype or with its use in a reduction.

use crate::{Builtin, BuiltinOp, MAX_DEPTH};

/// Why a datatype could not be built, decoded or reduced.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DatatypeError {
    /// A size, extent or displacement does not fit in an `isize`.
    #[error("the datatype would span or hold 2^63 bytes or more; check its counts and strides")]
    Overflow,
    /// Constructors were nested more than [`MAX_DEPTH`] deep.
    #[error("datatypes nest at most {MAX_DEPTH} deep; list the parts in one struct instead")]
    TooDeep,
    /// A constructor's arguments contradict each other.
    #[error("{0}")]
    Argument(String),
    /// MPI does not define the operation on this kind of element.
    #[error("{op:?} is not defined on {element:?}; choose another operation or write your own")]
    UndefinedOp {
        /// The operation asked for.
        op: BuiltinOp,
        /// The type of the elements.
        element: Builtin,
    },
    /// A built-in operation was given a struct of different types.
    #[error(
        "{0:?} needs elements of one type, but the datatype mixes several; write your own operation"
    )]
    MixedElements(BuiltinOp),
    /// The bytes are not an encoded layout.
    #[error("the encoded datatype is malformed")]
    Malformed,
}

pub(crate) type Result<T> = std::result::Result<T, DatatypeError>;
