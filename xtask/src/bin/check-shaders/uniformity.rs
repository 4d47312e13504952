//! Proves that every barrier in a SPIR-V module is reached by a whole workgroup or by none of it.
//!
//! A value *varies* if it may differ within a workgroup, and a block *diverges* if only some invocations may
//! run it. Both properties spread until nothing changes, and a barrier in a divergent block is a fault. The
//! analysis errs only toward faults:
//!
//! - Only constants, parameters, read-only buffers and the workgroup's own ids are uniform. Whatever is read from
//!   another buffer or from workgroup memory varies, and so does the result of every subgroup operation and atomic.
//! - A variable is one value: if any store to it varies, so does every load, before or after.
//! - Specialization constants may have any value, so the verdict holds for every geometry.
//! - After a varying branch, invocations meet again only where Vulkan promises it: at the merge block of a
//!   construct that has no other exit, or when their function returns.
//!
//! Shaders do not recurse, so a function is analysed apart for each chain of calls that reaches it.

use std::collections::{HashMap, HashSet};

use anyhow::{Context as _, Result, bail};
use rspirv::{
    dr::{Block, Function, Instruction, Module, Operand},
    spirv::{BuiltIn, Decoration, Op, StorageClass, Word},
};

/// A chain of calls, by number.
type Frame = usize;
const GLOBAL: Frame = 0;
const ENTRY: Frame = 1;
/// A value, variable or block in one frame.
type Id = (Frame, Word);

/// The names of the instructions whose result may vary whatever their operands are.
const ALWAYS_VARYING: [&str; 7] =
    ["Atomic", "Cooperative", "Group", "Image", "ReadClock", "Subgroup", "Undef"];

pub fn check(module: &Module) -> Result<()> {
    let mut analysis = Analysis {
        functions: module
            .functions
            .iter()
            .filter_map(|function| Some((function.def_id()?, function)))
            .collect(),
        globals: module.types_global_values.iter().filter_map(|global| global.result_id).collect(),
        ..Analysis::default()
    };
    for global in &module.types_global_values {
        let Some(id) = global.result_id else { continue };
        if global.class.opcode == Op::Variable {
            analysis.roots.insert((GLOBAL, id), (GLOBAL, id));
        }
        if starts_varying(module, global) {
            analysis.varying.insert((GLOBAL, id));
        }
    }

    let main =
        module.entry_points.first().context("the module has no entry point")?.operands[1].unwrap_id_ref();
    let mut known = None;
    while known.replace(analysis.facts()) != Some(analysis.facts()) {
        analysis.visit(main, ENTRY, false);
    }
    if let Some(function) = analysis.fault {
        let name = module
            .debug_names
            .iter()
            .find_map(|name| name.operands.strip_prefix(&[Operand::IdRef(function)])?.first());
        bail!(
            "a barrier in {} is not in uniform control flow",
            name.map_or_else(|| format!("%{function}"), ToString::to_string)
        );
    }
    Ok(())
}

fn starts_varying(module: &Module, global: &Instruction) -> bool {
    let has = |decoration: Operand| {
        let about = |annotation: &&Instruction| {
            annotation.operands.first().and_then(Operand::id_ref_any) == global.result_id
        };
        module.annotations.iter().filter(about).any(|annotation| annotation.operands.contains(&decoration))
    };
    match global.class.opcode {
        Op::Variable => match global.operands[0].unwrap_storage_class() {
            StorageClass::PushConstant | StorageClass::Uniform | StorageClass::Private => false,
            StorageClass::StorageBuffer => !has(Operand::Decoration(Decoration::NonWritable)),
            _ => ![BuiltIn::WorkgroupId, BuiltIn::NumWorkgroups].map(Operand::BuiltIn).into_iter().any(has),
        },
        opcode => opcode == Op::Undef,
    }
}

#[derive(Default)]
struct Analysis<'a> {
    functions: HashMap<Word, &'a Function>,
    globals: HashSet<Word>,
    /// The frame that each call opens.
    frames: HashMap<Id, Frame>,
    /// The variable that each pointer points into.
    roots: HashMap<Id, Id>,
    /// Values, the contents of variables, and the blocks that end in a varying branch.
    varying: HashSet<Id>,
    divergent: HashSet<Id>,
    /// A function with a divergent barrier.
    fault: Option<Word>,
}

impl Analysis<'_> {
    fn facts(&self) -> usize {
        self.varying.len() + self.divergent.len()
    }

    fn id(&self, frame: Frame, word: Word) -> Id {
        (if self.globals.contains(&word) { GLOBAL } else { frame }, word)
    }

    /// For a pointer, whether its address or what it points to varies.
    fn varies(&self, id: Id) -> bool {
        self.varying.contains(&id) || self.roots.get(&id).is_some_and(|root| self.varying.contains(root))
    }

    /// One pass over a function. Returns whether its result varies.
    fn visit(&mut self, name: Word, frame: Frame, called_divergently: bool) -> bool {
        let function = self.functions[&name];
        let mut result_varies = false;
        for block in &function.blocks {
            let here = (frame, label(block));
            for instruction in &block.instructions {
                let diverges = called_divergently || self.divergent.contains(&here);
                let opcode = instruction.class.opcode;
                let operands: Vec<Id> = instruction
                    .operands
                    .iter()
                    .filter_map(Operand::id_ref_any)
                    .map(|word| self.id(frame, word))
                    .collect();
                let result = instruction.result_id.map(|word| (frame, word));
                let mut varies = diverges || operands.iter().any(|&operand| self.varies(operand));
                match opcode {
                    Op::ControlBarrier if diverges => self.fault = Some(name),
                    Op::ReturnValue => result_varies |= varies,
                    Op::BranchConditional | Op::Switch => {
                        if self.varies(operands[0]) && self.varying.insert(here) {
                            self.divergent.extend(
                                apart_after(function, here.1).into_iter().map(|block| (frame, block)),
                            );
                        }
                    }
                    // Its operands include the blocks that it may come from.
                    Op::Phi => varies |= operands.iter().any(|operand| self.divergent.contains(operand)),
                    Op::Variable => self.roots.extend(result.map(|id| (id, id))),
                    Op::AccessChain | Op::InBoundsAccessChain => {
                        self.roots.extend(result.zip(self.roots.get(&operands[0]).copied()))
                    }
                    Op::FunctionCall => varies = self.call(&operands, result, diverges),
                    Op::Load => {}
                    // A store, or anything else that may write through a pointer.
                    _ => {
                        varies |=
                            ALWAYS_VARYING.iter().any(|prefix| instruction.class.opname.starts_with(prefix));
                        self.varying.extend(
                            operands.iter().filter_map(|operand| self.roots.get(operand).filter(|_| varies)),
                        );
                    }
                }
                self.varying.extend(result.filter(|_| varies));
            }
        }
        result_varies
    }

    /// `operands` are the function and then its arguments.
    fn call(&mut self, operands: &[Id], site: Option<Id>, diverges: bool) -> bool {
        let (callee, unused) = (operands[0].1, ENTRY + 1 + self.frames.len());
        let frame = *self.frames.entry(site.expect("a call has a result id")).or_insert(unused);
        let parameters =
            self.functions[&callee].parameters.iter().filter_map(|parameter| parameter.result_id);
        for (parameter, argument) in parameters.zip(&operands[1..]) {
            self.roots.extend(self.roots.get(argument).map(|&root| ((frame, parameter), root)));
            if self.varies(*argument) {
                self.varying.insert((frame, parameter));
            }
        }
        self.visit(callee, frame, diverges) || diverges
    }
}

fn label(block: &Block) -> Word {
    block.label_id().expect("a parsed block has a label")
}

/// The blocks that invocations may run apart once they have taken different ways out of `branch`.
fn apart_after(function: &Function, branch: Word) -> HashSet<Word> {
    let blocks: HashMap<Word, &Block> = function.blocks.iter().map(|block| (label(block), block)).collect();
    let terminator =
        |block: Word| blocks[&block].instructions.last().expect("a parsed block has a terminator");
    let reachable = |from: Word, stop: Option<Word>| {
        let (mut found, mut pending) = (HashSet::new(), vec![from]);
        while let Some(block) = pending.pop() {
            let targets = terminator(block)
                .operands
                .iter()
                .filter_map(Operand::id_ref_any)
                .filter(|id| blocks.contains_key(id));
            pending.extend(targets.filter(|&target| Some(target) != stop && found.insert(target)));
        }
        found
    };

    // Headers come in order, so the last construct around the branch is the innermost.
    let meeting = function.blocks.iter().rev().find_map(|header| {
        let merge = header
            .instructions
            .iter()
            .find(|merge| matches!(merge.class.opcode, Op::SelectionMerge | Op::LoopMerge))?;
        let (start, end) = (label(header), merge.operands[0].unwrap_id_ref());
        let inside = reachable(start, Some(end));
        // A `break` or `continue` past the merge block leads on to a return, or round to the header.
        let returns = inside
            .iter()
            .any(|&block| matches!(terminator(block).class.opcode, Op::Return | Op::ReturnValue));
        let repeats = merge.class.opcode == Op::SelectionMerge && inside.contains(&start);
        ((start == branch || inside.contains(&branch)) && !returns && !repeats).then_some(end)
    });
    reachable(branch, meeting)
}
