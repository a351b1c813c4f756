//! Why a call failed, on its way to an error handler.

use std::fmt::Display;

use rmpi_datatype::DatatypeError;

use crate::boundary::Owner;
use crate::{Constant, error_codes, mpi};

pub type Result<T = ()> = std::result::Result<T, Failure>;

/// One word wide, so that results stay cheap on the fast path.
#[derive(Debug)]
pub struct Failure(Box<Details>);

#[derive(Debug)]
struct Details {
    code: i32,
    text: String,
    argument: Option<&'static str>,
    owner: Option<Owner>,
}

impl Failure {
    #[cold]
    pub fn new(class: Constant, text: impl Display) -> Failure {
        Failure::with_code(class.int(), text)
    }

    #[cold]
    pub fn with_code(code: i32, text: impl Display) -> Failure {
        let text = text.to_string();
        Failure(Box::new(Details {
            code,
            text,
            argument: None,
            owner: None,
        }))
    }

    #[cold]
    pub fn unsupported() -> Failure {
        Failure::new(
            mpi::ERR_UNSUPPORTED_OPERATION,
            "rmpi does not have this call",
        )
    }

    /// Turns what one of the program's own functions returned into a result.
    pub fn check_callback(code: i32, role: &str) -> Result {
        match code {
            0 => Ok(()),
            _ => Err(Failure::with_code(
                code,
                format!("the program's {role} function failed"),
            )),
        }
    }

    /// Names the argument at fault.
    #[cold]
    pub fn about(mut self, argument: &'static str) -> Failure {
        self.0.argument = Some(argument);
        self
    }

    /// Chooses the error handler, where the call's arguments do not.
    #[cold]
    pub fn raised_on(mut self, owner: Owner) -> Failure {
        self.0.owner = Some(owner);
        self
    }

    pub fn code(&self) -> i32 {
        self.0.code
    }

    pub fn text(&self) -> &str {
        &self.0.text
    }

    pub fn argument(&self) -> Option<&'static str> {
        self.0.argument
    }

    pub fn owner(&self) -> Option<Owner> {
        self.0.owner
    }
}

/// Returns a [`Failure`] of a class, about an argument, with a formatted message.
macro_rules! refuse {
    ($class:ident, $argument:expr, $($message:tt)+) => {
        return Err($crate::failure::Failure::new($crate::mpi::$class, format_args!($($message)+))
            .about($argument))
    };
}
pub(crate) use refuse;

impl From<rmpi_core::Error> for Failure {
    #[cold]
    fn from(error: rmpi_core::Error) -> Failure {
        Failure::new(error_codes::of_core_class(error.class()), error)
    }
}

impl From<DatatypeError> for Failure {
    #[cold]
    fn from(error: DatatypeError) -> Failure {
        let class = match error {
            DatatypeError::Argument(_) => mpi::ERR_ARG,
            DatatypeError::UndefinedOp { .. } | DatatypeError::MixedElements(_) => mpi::ERR_OP,
            _ => mpi::ERR_TYPE,
        };
        Failure::new(class, error)
    }
}
