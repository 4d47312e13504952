// The matrices of a device that multiplies 16 by 16.

enable f16;
enable wgpu_cooperative_matrix;

const SIDE = 16u;
alias LeftMatrix = coop_mat16x16<f16, A>;
alias RightMatrix = coop_mat16x16<f16, B>;
alias Fragment = coop_mat16x16<f32, C>;
