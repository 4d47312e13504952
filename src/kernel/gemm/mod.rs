//! The matrix-product kernels that convolutions and matrix products share: their choice, their epilogue and their dispatch.
//!
//! `conv` and `matmul` each implement [`geometry::Geometry`], which says where the operands lie and how they are loaded.

pub(crate) mod algorithm;
pub(crate) mod choice;
pub(super) mod cost;
pub(super) mod dispatch;
pub(super) mod geometry;
pub(super) mod operands;
pub(super) mod plan;
pub(crate) mod problem;
pub(super) mod self_test;
pub(super) mod shaders;
pub(super) mod table;
pub(super) mod tile;
mod tune;
