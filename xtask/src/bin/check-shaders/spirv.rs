//! Checks a SPIR-V variant: valid before and after specialization, true to its interface, and uniform.

use std::{
    collections::HashMap,
    io::Write as _,
    process::{Command, Stdio},
};

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use rspirv::{
    dr::{Instruction, Module, Operand},
    spirv::{BuiltIn, Decoration, Op, StorageClass, Word},
};
use tensor8::internals::Shader;

use crate::{contract::Interface, portability, uniformity};

pub fn check(shader: &Shader, words: &[u32]) -> Result<()> {
    let target = if words[1] >= 0x0001_0600 { "vulkan1.3" } else { "vulkan1.2" };
    validate(bytemuck::cast_slice(words), target).context("before specialization")?;
    let module = parse(bytemuck::cast_slice(words))?;
    uniformity::check(&module)?;
    portability::check_spirv(&module)?;

    // As a driver would see it: every constant final, and every array's length worked out.
    let specialized = shader.specialized(words, 2)?;
    let passes = [
        &format!("--target-env={target}"),
        "--skip-validation",
        "--freeze-spec-const",
        "--fold-spec-const-op-composite",
        "-o",
        "-",
    ];
    let folded = filter("spirv-opt", &passes, bytemuck::cast_slice(&specialized))?;
    validate(&folded, target).context("after specialization")?;
    Reflection::new(&parse(&folded)?).interface()?.check(shader)
}

pub fn validate(module: &[u8], target: &str) -> Result<()> {
    filter("spirv-val", &["--target-env", target], module).map(drop)
}

pub fn parse(bytes: &[u8]) -> Result<Module> {
    rspirv::dr::load_bytes(bytes).map_err(|error| anyhow!("cannot parse SPIR-V: {error}"))
}

/// Pipes a module through one of spirv-tools' programs.
fn filter(program: &str, arguments: &[&str], module: &[u8]) -> Result<Vec<u8>> {
    let mut command = Command::new(program);
    command.args(arguments).arg("-").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().with_context(|| format!("cannot start {program}"))?;
    child.stdin.take().context("no pipe")?.write_all(module)?;
    let output = child.wait_with_output()?;
    ensure!(output.status.success(), "{program}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(output.stdout)
}

struct Reflection<'a> {
    module: &'a Module,
    globals: HashMap<Word, &'a Instruction>,
}

impl<'a> Reflection<'a> {
    fn new(module: &'a Module) -> Self {
        Self {
            module,
            globals: module
                .types_global_values
                .iter()
                .filter_map(|global| Some((global.result_id?, global)))
                .collect(),
        }
    }

    fn interface(&self) -> Result<Interface> {
        let is_size = |&id: &Word| {
            self.decoration(id, None, Decoration::BuiltIn)
                == Some(&[Operand::BuiltIn(BuiltIn::WorkgroupSize)])
        };
        let size = self.globals.keys().copied().find(is_size).context("the module has no WorkgroupSize")?;
        let threads =
            self.globals[&size].operands.iter().map(|axis| self.constant(axis)).product::<Result<u32>>()?;

        let mut interface =
            Interface { fields: Vec::new(), buffers: Vec::new(), uniform: None, threads, workgroup_bytes: 0 };
        for (&id, variable) in self.globals.iter().filter(|(_, global)| global.class.opcode == Op::Variable) {
            let pointee = self.globals[&variable.result_type.context("a variable has no type")?].operands[1]
                .unwrap_id_ref();
            match variable.operands[0].unwrap_storage_class() {
                StorageClass::PushConstant | StorageClass::Uniform => {
                    interface.uniform = self.number(id, None, Decoration::Binding).ok();
                    self.flatten(pointee, "", 0, &mut interface.fields)?;
                }
                StorageClass::Workgroup => interface.workgroup_bytes += self.bytes(pointee)?,
                StorageClass::StorageBuffer => {
                    let written = self.decoration(pointee, Some(0), Decoration::NonWritable).is_none();
                    interface.buffers.push((self.number(id, None, Decoration::Binding)?, written));
                }
                _ => {}
            }
        }
        Ok(interface)
    }

    fn flatten(&self, ty: Word, name: &str, offset: u32, fields: &mut Vec<(String, u32)>) -> Result<()> {
        if self.globals[&ty].class.opcode != Op::TypeStruct {
            fields.push((name.to_owned(), offset));
            return Ok(());
        }
        for (index, member) in (0..).zip(&self.globals[&ty].operands) {
            let subject = [Operand::IdRef(ty), Operand::LiteralBit32(index)];
            let name =
                self.module.debug_names.iter().find_map(|name| name.operands.strip_prefix(&subject)?.first());
            let at = offset + self.number(ty, Some(index), Decoration::Offset)?;
            self.flatten(
                member.unwrap_id_ref(),
                name.context("a member has no name")?.unwrap_literal_string(),
                at,
                fields,
            )?;
        }
        Ok(())
    }

    fn bytes(&self, ty: Word) -> Result<u32> {
        let Instruction { class, operands, .. } = self.globals[&ty];
        Ok(match class.opcode {
            Op::TypeInt | Op::TypeFloat => operands[0].unwrap_literal_bit32() / 8,
            Op::TypeVector => {
                self.bytes(operands[0].unwrap_id_ref())?
                    * operands[1].unwrap_literal_bit32().next_power_of_two()
            }
            Op::TypeArray => self.bytes(operands[0].unwrap_id_ref())? * self.constant(&operands[1])?,
            other => bail!("the size of {other:?} in workgroup memory is not known"),
        })
    }

    fn constant(&self, id: &Operand) -> Result<u32> {
        match self.globals[&id.unwrap_id_ref()] {
            Instruction { class, operands, .. } if class.opcode == Op::Constant => {
                Ok(operands[0].unwrap_literal_bit32())
            }
            other => bail!("{other:?} did not fold to a constant"),
        }
    }

    /// The operands of a decoration of `id`, or of one of its members.
    fn decoration(&self, id: Word, member: Option<u32>, decoration: Decoration) -> Option<&'a [Operand]> {
        let subject = [
            Some(Operand::IdRef(id)),
            member.map(Operand::LiteralBit32),
            Some(Operand::Decoration(decoration)),
        ];
        let subject: Vec<Operand> = subject.into_iter().flatten().collect();
        self.module.annotations.iter().find_map(|annotation| annotation.operands.strip_prefix(&subject[..]))
    }

    fn number(&self, id: Word, member: Option<u32>, decoration: Decoration) -> Result<u32> {
        match self.decoration(id, member, decoration) {
            Some([Operand::LiteralBit32(value)]) => Ok(*value),
            _ => bail!("%{id} has no {decoration:?}"),
        }
    }
}
