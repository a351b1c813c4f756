//! Follows a stack by the `.eh_frame` tables that every program has, with or without `-g`.

use std::collections::HashMap;
use std::mem::offset_of;

use addr2line::gimli::{
    self, BaseAddresses, CfaRule, EhFrame, EhFrameHdr, EndianSlice, EvaluationResult, NativeEndian,
    Register, RegisterRule, UnwindContext, UnwindExpression, UnwindSection, Value,
};
use rmpi_job::diagnosis::Place;

use super::Stack;
use super::memory::{Memory, Object};
use processor::{CONTEXT_START, IN_CONTEXT, IN_THREAD, RETURN_ADDRESS, STACK_POINTER};

const MOST_FRAMES: usize = 256;

/// Registers go by DWARF's numbers. The lists say which word of the kernel's records holds each, and
/// last the program counter.
#[cfg(target_arch = "x86_64")]
mod processor {
    pub const STACK_POINTER: usize = 7;
    pub const RETURN_ADDRESS: usize = 16;
    pub const CONTEXT_START: usize = super::offset_of!(libc::ucontext_t, uc_mcontext.gregs);
    pub const IN_CONTEXT: [u8; 17] = [13, 12, 14, 11, 9, 8, 10, 15, 0, 1, 2, 3, 4, 5, 6, 7, 16];
    pub const IN_THREAD: [u8; 17] = [10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16];
}

#[cfg(target_arch = "aarch64")]
mod processor {
    pub const STACK_POINTER: usize = 31;
    pub const RETURN_ADDRESS: usize = 30;
    pub const CONTEXT_START: usize = super::offset_of!(libc::ucontext_t, uc_mcontext.regs);
    pub const IN_CONTEXT: std::ops::Range<u8> = 0..33;
    pub const IN_THREAD: std::ops::Range<u8> = 0..33;
}

#[derive(Clone)]
pub struct Registers {
    counter: u64,
    known: [Option<u64>; 32],
}

impl Registers {
    pub fn only(counter: u64, stack: u64) -> Registers {
        let mut known = [None; 32];
        known[STACK_POINTER] = Some(stack);
        Registers { counter, known }
    }

    /// From a `ucontext_t`.
    pub fn in_context(memory: &Memory, context: u64) -> Option<Registers> {
        let start = context.checked_add(CONTEXT_START as u64)?;
        let word = |place| memory.word(start.checked_add(8 * u64::from(place))?);
        Registers::new(IN_CONTEXT.into_iter().map(word).collect::<Option<_>>()?)
    }

    /// From a `user_regs_struct`.
    pub fn in_thread(words: &[u64]) -> Option<Registers> {
        let word = |place| words.get(usize::from(place)).copied();
        Registers::new(IN_THREAD.into_iter().map(word).collect::<Option<_>>()?)
    }

    fn new(mut values: Vec<u64>) -> Option<Registers> {
        let counter = values.pop()?;
        let known = std::array::from_fn(|number| values.get(number).copied());
        Some(Registers { counter, known })
    }

    pub fn stack(&self) -> Option<u64> {
        self.known[STACK_POINTER]
    }

    fn get(&self, register: Register) -> Option<u64> {
        match usize::from(register.0) {
            RETURN_ADDRESS if cfg!(target_arch = "x86_64") => Some(self.counter),
            number => *self.known.get(number)?,
        }
    }

    /// Those of the caller, where a call has gone to no code at all.
    fn before_call(&self, memory: &Memory) -> Option<Registers> {
        let mut caller = self.clone();
        if cfg!(target_arch = "x86_64") {
            caller.counter = memory.word(self.stack()?)?;
            caller.known[STACK_POINTER] = Some(self.stack()? + 8);
        } else {
            caller.counter = self.known[RETURN_ADDRESS]?;
        }
        Some(caller)
    }
}

type Bytes<'a> = EndianSlice<'a, NativeEndian>;

/// A copy of an object's tables. The one in memory fits even if the file has been replaced.
struct Tables {
    bases: BaseAddresses,
    index: Vec<u8>,
    frames: Vec<u8>,
}

impl Tables {
    fn of(object: &Object, memory: &Memory) -> Option<Tables> {
        let place = object.index.as_ref()?;
        let (index, bases) = (
            memory.bytes(place)?,
            BaseAddresses::default().set_eh_frame_hdr(place.start),
        );
        let header = EhFrameHdr::new(&index, NativeEndian)
            .parse(&bases, 8)
            .ok()?;
        let start = header.eh_frame_ptr().direct().ok()?;
        let frames = memory.bytes(&object.rest_of_segment(start)?)?;
        Some(Tables {
            bases: bases.set_eh_frame(start),
            index,
            frames,
        })
    }

    /// The caller's registers, and whether it was interrupted by a signal, and so made no call.
    fn step(&self, address: u64, now: &Registers, memory: &Memory) -> Option<(Registers, bool)> {
        let mut section = EhFrame::new(&self.frames, NativeEndian);
        if cfg!(target_arch = "aarch64") {
            section.set_vendor(gimli::Vendor::AArch64);
        }
        let header = EhFrameHdr::new(&self.index, NativeEndian)
            .parse(&self.bases, 8)
            .ok()?;
        let entry = header.table()?.fde_for_address(
            &section,
            &self.bases,
            address,
            EhFrame::cie_from_offset,
        );
        let (entry, mut context) = (entry.ok()?, UnwindContext::new());
        let row = entry
            .unwind_info_for_address(&section, &self.bases, &mut context, address)
            .ok()?;
        let work_out = |expression: &UnwindExpression<usize>, first| {
            let mut evaluation = expression
                .get(&section)
                .ok()?
                .evaluation(entry.cie().encoding());
            if let Some(first) = first {
                evaluation.set_initial_value(first);
            }
            evaluate(evaluation, now, memory)
        };
        let base = match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => {
                now.get(*register)?.wrapping_add_signed(*offset)
            }
            CfaRule::Expression(expression) => work_out(expression, None)?,
        };
        let mut known: [_; 32] =
            std::array::from_fn(|number| match row.register(Register(number as u16)) {
                RegisterRule::Offset(offset) => memory.word(base.wrapping_add_signed(offset)),
                RegisterRule::ValOffset(offset) => Some(base.wrapping_add_signed(offset)),
                RegisterRule::Register(other) => now.get(other),
                RegisterRule::Expression(it) => memory.word(work_out(&it, Some(base))?),
                RegisterRule::ValExpression(it) => work_out(&it, Some(base)),
                _ => now.known[number],
            });
        known[STACK_POINTER] = Some(base);
        // Higher bits may hold a signature.
        let counter = known[RETURN_ADDRESS].take()? & ((1 << 48) - 1);
        Some((Registers { counter, known }, entry.is_signal_trampoline()))
    }
}

fn evaluate(
    mut evaluation: gimli::Evaluation<Bytes<'_>>,
    now: &Registers,
    memory: &Memory,
) -> Option<u64> {
    evaluation.set_max_iterations(1000);
    let mut state = evaluation.evaluate();
    loop {
        state = match state.ok()? {
            EvaluationResult::RequiresRegister { register, .. } => {
                evaluation.resume_with_register(Value::Generic(now.get(register)?))
            }
            EvaluationResult::RequiresMemory {
                address, size: 8, ..
            } => evaluation.resume_with_memory(Value::Generic(memory.word(address)?)),
            EvaluationResult::Complete => return evaluation.value_result()?.to_u64(u64::MAX).ok(),
            _ => return None,
        };
    }
}

pub struct Unwinder<'a> {
    memory: &'a Memory,
    /// By where they start.
    objects: HashMap<u64, Option<(Option<Tables>, Object)>>,
}

impl<'a> Unwinder<'a> {
    pub fn new(memory: &'a Memory) -> Self {
        Self {
            memory,
            objects: HashMap::new(),
        }
    }

    pub fn unwind(&mut self, registers: Registers) -> Stack {
        let (memory, mut frames) = (self.memory, Vec::new());
        let mut next = Some((registers, true));
        while let Some((now, is_exact)) = next.take_if(|_| frames.len() < MOST_FRAMES) {
            // A return address lies just past its call.
            let address = now.counter.wrapping_sub((!is_exact).into());
            let load = |start| {
                let object = memory.object(start)?;
                Some((Tables::of(&object, memory), object))
            };
            let start = memory.object_start(address);
            match start.and_then(|it| self.objects.entry(it).or_insert_with(|| load(it)).as_ref()) {
                Some((tables, object)) => {
                    frames.push(Place::Code {
                        object: object.path.clone(),
                        address: address.wrapping_sub(object.bias),
                    });
                    next = tables
                        .as_ref()
                        .and_then(|it| it.step(address, &now, memory));
                }
                None => {
                    frames.push(Place::Source(format!("{:#x}", now.counter)));
                    next = now
                        .before_call(memory)
                        .filter(|_| is_exact)
                        .map(|it| (it, false));
                }
            }
            next.take_if(|(caller, _)| caller.counter == 0);
        }
        Stack {
            frames,
            is_cut: next.is_some(),
        }
    }
}
