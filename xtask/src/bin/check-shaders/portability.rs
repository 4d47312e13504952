//! Rejects valid shader code that some platform fails to compile, or computes differently.

use std::collections::HashSet;

use anyhow::{Context as _, Result, bail, ensure};
use naga::{
    AddressSpace, Binding, Block, BuiltIn, Expression, Function, Handle, MathFunction, Module, ScalarKind,
    Statement, TypeInner,
    valid::{FunctionInfo, ModuleInfo},
};
use rspirv::spirv::Op;

pub fn check_wgsl(module: &Module, info: &ModuleInfo) -> Result<()> {
    let called = module.functions.iter().map(|(handle, function)| (function, &info[handle]));
    let entries = module.entry_points.iter().enumerate();
    let entries = entries.map(|(index, entry)| (&entry.function, info.get_entry_point(index)));
    for (function, info) in called.chain(entries) {
        dot_products(function)
            .and_then(|()| lane_stores(module, function, info))
            .and_then(|()| lane_loads(module, function, info))
            .and_then(|()| workgroup_counts(module, function))
            .and_then(|()| f16_stores(function))
            .with_context(|| format!("in `{}`", function.name.as_deref().unwrap_or_default()))?;
    }
    Ok(())
}

/// Without `SignedZeroInfNanPreserve`, which not every device has, a driver may fold these tests to false.
pub fn check_spirv(module: &rspirv::dr::Module) -> Result<()> {
    let opcodes = module.all_inst_iter().map(|instruction| instruction.class.opcode);
    ensure!(
        opcodes.into_iter().all(|opcode| !matches!(opcode, Op::IsNan | Op::IsInf)),
        "a driver may fold `isnan` and `isinf` to false; test the bits, as `are_nan` does"
    );
    Ok(())
}

/// For Metal, naga declares a variable for each argument of a packed dot product, named after the expression.
fn dot_products(function: &Function) -> Result<()> {
    let mut declared = HashSet::new();
    for (_, expression) in function.expressions.iter() {
        if let Expression::Math {
            fun: fun @ (MathFunction::Dot4I8Packed | MathFunction::Dot4U8Packed),
            arg,
            arg1: Some(other),
            ..
        } = *expression
        {
            ensure!(
                declared.insert((fun, arg)) && declared.insert((fun, other)),
                "Metal cannot compile two uses of one value as an argument of a packed dot product; call `dot_i8`"
            );
        }
    }
    Ok(())
}

/// FXC cannot index a register at run time, so it must unroll every loop around a store to `vector[index]`.
fn lane_stores(module: &Module, function: &Function, info: &FunctionInfo) -> Result<()> {
    let is_in_registers = |pointer: Handle<Expression>| {
        let ty = info[pointer].ty.inner_with(&module.types);
        let has_lanes = ty.pointer_base_type().is_some_and(|base| {
            matches!(base.inner_with(&module.types), TypeInner::Vector { .. } | TypeInner::Matrix { .. })
        });
        has_lanes && !matches!(ty.pointer_space(), Some(AddressSpace::Storage { .. }))
    };
    for mut pointer in stored_pointers(&function.body) {
        loop {
            pointer = match function.expressions[pointer] {
                Expression::Access { base, .. } if is_in_registers(base) => {
                    bail!("FXC cannot assign to a lane at a run-time index; use `select` with `is_lane`")
                }
                Expression::Access { base, .. } | Expression::AccessIndex { base, .. } => base,
                _ => break,
            };
        }
    }
    Ok(())
}

/// FXC compiles two kinds of `vector[index]` to wrong code. It picks a lane of floats by a dot product, through which
/// another lane's NaN or infinity spreads. And in the parameter block it takes the index for that of the buffer.
fn lane_loads(module: &Module, function: &Function, info: &FunctionInfo) -> Result<()> {
    for (_, expression) in function.expressions.iter() {
        let Expression::Access { base, .. } = *expression else { continue };
        let ty = info[base].ty.inner_with(&module.types);
        let (pointee, space) = (ty.pointer_base_type(), ty.pointer_space());
        ensure!(
            !matches!(space, Some(AddressSpace::Uniform | AddressSpace::Immediate)),
            "FXC misreads the parameters at a run-time index; use `select`"
        );
        let has_float_lanes = match pointee.as_ref().map_or(ty, |pointee| pointee.inner_with(&module.types)) {
            TypeInner::Vector { scalar, .. } | TypeInner::Matrix { scalar, .. } => {
                scalar.kind == ScalarKind::Float
            }
            _ => false,
        };
        ensure!(
            !has_float_lanes || matches!(space, Some(AddressSpace::Storage { .. })),
            "FXC mixes NaN into a lane of floats at a run-time index; call `lane_of`"
        );
    }
    Ok(())
}

fn stored_pointers(block: &Block) -> Vec<Handle<Expression>> {
    let of_statement = |statement: &Statement| match statement {
        Statement::Store { pointer, .. } => vec![*pointer],
        Statement::Block(block) => stored_pointers(block),
        Statement::If { accept: first, reject: second, .. }
        | Statement::Loop { body: first, continuing: second, .. } => {
            [stored_pointers(first), stored_pointers(second)].concat()
        }
        Statement::Switch { cases, .. } => {
            cases.iter().flat_map(|case| stored_pointers(&case.body)).collect()
        }
        _ => Vec::new(),
    };
    block.iter().flat_map(of_statement).collect()
}

/// HLSL has no `num_workgroups`. naga substitutes it only where the entry point reads the field directly, and any
/// copy of the struct holds the workgroup's id in its place.
fn workgroup_counts(module: &Module, function: &Function) -> Result<()> {
    for argument in &function.arguments {
        if let TypeInner::Struct { members, .. } = &module.types[argument.ty].inner {
            ensure!(
                members.iter().all(|member| member.binding != Some(Binding::BuiltIn(BuiltIn::NumWorkGroups))),
                "on DX12 a struct does not carry `num_workgroups`; use `workgroup_index`, or make it an argument of `main`"
            );
        }
    }
    Ok(())
}

fn f16_stores(function: &Function) -> Result<()> {
    let converts = function.expressions.iter().any(|(_, expression)| {
        matches!(
            expression,
            Expression::Math { fun: MathFunction::Pack2x16float | MathFunction::QuantizeToF16, .. }
        )
    });
    ensure!(
        !converts || function.name.as_deref() == Some("pack_f16"),
        "Direct3D converts to f16 by rounding toward zero; call `pack_f16`"
    );
    Ok(())
}
