// The matrices of a device that multiplies 8 by 8.

enable f16;
enable wgpu_cooperative_matrix;

const SIDE = 8u;
alias LeftMatrix = coop_mat8x8<f16, A>;
alias RightMatrix = coop_mat8x8<f16, B>;
alias Fragment = coop_mat8x8<f32, C>;
