//! Reduction operations.

use std::sync::OnceLock;

use rmpi_datatype::{Buffer, BuiltinOp, Op};

use super::Type;
use crate::boundary::{Function, Value};
use crate::failure::Result;
use crate::handles::{Handle, Ref, object};
use crate::mpi;

pub enum Operation {
    Builtin(BuiltinOp),
    User(UserOperation),
}

pub struct UserOperation {
    pub function: Function,
    pub form: UserForm,
    pub commutative: bool,
    /// A C++ library calls the function for us.
    pub proxy: OnceLock<Function>,
}

/// Which of the header's types the function has.
pub enum UserForm {
    Ordinary,
    Large,
    WithState {
        state: usize,
        destructor: Option<Function>,
    },
}

object!(Operation, Op, predefine);

fn predefine() {
    let builtins = [
        (mpi::SUM, BuiltinOp::Sum),
        (mpi::PROD, BuiltinOp::Product),
        (mpi::MIN, BuiltinOp::Min),
        (mpi::MAX, BuiltinOp::Max),
        (mpi::LAND, BuiltinOp::LogicalAnd),
        (mpi::LOR, BuiltinOp::LogicalOr),
        (mpi::LXOR, BuiltinOp::LogicalXor),
        (mpi::BAND, BuiltinOp::BitAnd),
        (mpi::BOR, BuiltinOp::BitOr),
        (mpi::BXOR, BuiltinOp::BitXor),
        (mpi::MINLOC, BuiltinOp::MinLoc),
        (mpi::MAXLOC, BuiltinOp::MaxLoc),
        (mpi::REPLACE, BuiltinOp::Replace),
        (mpi::NO_OP, BuiltinOp::NoOp),
    ];
    for (constant, op) in builtins {
        Ref::predefine(constant, Operation::Builtin(op));
    }
}

impl Ref<Operation> {
    /// The core's form of this operation, for items of `datatype`.
    #[inline]
    pub fn on(self, datatype: Value) -> Result<Op> {
        match &*self {
            Operation::Builtin(op) => Ok(Op::builtin(*op)),
            Operation::User(user) => self.custom(user.commutative, datatype),
        }
    }

    fn custom(self, commutative: bool, datatype: Value) -> Result<Op> {
        // The program may free either while a non-blocking reduction still needs it.
        let (operation, datatype) = (self.keep(), datatype.get::<Ref<Type>>()?.keep());
        Ok(Op::custom(commutative, move |input, inout| {
            if let Operation::User(user) = &**operation {
                user.apply(input, inout, datatype.handle());
            }
        }))
    }
}

impl UserOperation {
    fn apply(&self, input: &Buffer, inout: &Buffer, datatype: Handle) {
        const LONGEST: usize = i32::MAX as usize;
        match self.form {
            UserForm::Large => self.function.reduce_large(input, inout, datatype),
            UserForm::WithState { state, .. } => {
                self.function
                    .reduce_with_state(input, inout, datatype, state);
            }
            UserForm::Ordinary => {
                for first in (0..inout.count()).step_by(LONGEST) {
                    let count = LONGEST.min(inout.count() - first);
                    let (input, inout) = (input.slice(first, count), inout.slice(first, count));
                    match self.proxy.get() {
                        Some(proxy) => {
                            proxy.reduce_by_proxy(self.function, &input, &inout, datatype)
                        }
                        None => self.function.reduce(&input, &inout, datatype),
                    }
                }
            }
        }
    }
}

impl Drop for UserOperation {
    fn drop(&mut self) {
        if let UserForm::WithState {
            state,
            destructor: Some(destructor),
        } = self.form
        {
            destructor.destroy(state);
        }
    }
}
