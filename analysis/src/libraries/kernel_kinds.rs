//! What the kernels of NVIDIA's libraries and of PyTorch compute, by their names.

use unstall_ingest::{Kind, Shape};

/// Parts of the names of cuBLAS's, cuDNN's and MAGMA's kernels.
pub(super) const NVIDIAS: [&str; 10] = [
    "maxwell_",
    "volta_",
    "turing_",
    "ampere_",
    "_xmma_",
    "cutlass",
    "nvjet_",
    "magma_",
    "sgemm_largek",
    "sgemm_32x32",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum KernelKind {
    /// A matrix product in float32 that uses no tensor cores.
    PlainProduct,
    /// Any other.
    Product,
    Softmax,
    Elementwise,
    /// One operator of an optimizer, over many tensors.
    Foreach,
    /// Between NCHW and NHWC.
    Layout,
    Other,
}

impl KernelKind {
    pub(crate) fn of(shape: &Shape) -> Self {
        let has = |parts: &[&str]| parts.iter().any(|part| shape.full_name.contains(part));
        // A user may name a kernel anything, so it takes a library's prefix too.
        let is_nvidias = has(&NVIDIAS);
        match () {
            () if shape.kind != Kind::Kernel => Self::Other,
            () if has(&["nchwToNhwcKernel", "nhwcToNchwKernel"]) => Self::Layout,
            () if has(&["fprop", "dgrad", "wgrad", "conv", "cudnn", "fmha", "flash"]) && !has(&["at::native::"]) => {
                Self::Other
            }
            // `ffma` alone also marks kernels for half precision and for complex numbers.
            () if is_nvidias
                && has(&["sgemm", "gemm_f32f32_f32f32_f32"])
                && !has(&["tensorop", "tf32", "fp16", "bf16"]) =>
            {
                Self::PlainProduct
            }
            () if is_nvidias && has(&["gemm", "nvjet_"]) => Self::Product,
            () if has(&["softmax_warp_", "cunn_SoftMax"])
                && !has(&["LogSoftMax", ", true, false>", "(bool)1, (bool)0>"]) =>
            {
                Self::Softmax
            }
            () if has(&["multi_tensor_apply_kernel"]) && !has(&["Fused", "LpNorm", "Copy"]) => Self::Foreach,
            () if has(&["at::native::"]) && has(&["elementwise_kernel", "dropout_kernel"]) => Self::Elementwise,
            () => Self::Other,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::KernelKind::{self, *};

    #[test]
    fn products_are_told_apart_from_maxwell_to_hopper() {
        for (name, kind) in [
            ("maxwell_sgemm_128x64_nn", PlainProduct),
            ("volta_sgemm_128x64_nt", PlainProduct),
            ("ampere_sgemm_128x128_tn", PlainProduct),
            ("void cutlass::Kernel2<cutlass_80_simt_sgemm_256x128_8x4_nn_align1>(T1::Params)", PlainProduct),
            (
                "sm80_xmma_gemm_f32f32_f32f32_f32_tn_n_tilesize128x128x8_stage3_warpsize2x2x1_ffma_aligna4_alignc4_execute_kernel__5x_cublas",
                PlainProduct,
            ),
            (
                "sm90_xmma_gemm_f32f32_tf32f32_f32_tn_n_tilesize128x128x32_warpgroupsize1x1x1_execute_segment_k_off_kernel__5x_cublas",
                Product,
            ),
            ("void cutlass::Kernel<cutlass_80_tensorop_s1688gemm_128x256_32x3_nn_align4>(T1::Params)", Product),
            ("volta_fp16_s884gemm_fp16_128x128_ldg8_f2f_nn", Product),
            ("volta_fp16_sgemm_fp16_128x32_nn", Product),
            ("ampere_bf16_s16816gemm_bf16_128x128_ldg8_f2f_stages_32x5_tn", Product),
            ("nvjet_tst_128x256_64x4_2x1_v_bz_coopA_TNT", Product),
            ("sm80_xmma_gemm_cf32cf32_f32f32_cf32_nn_n_tilesize32x32x8_stage3_warpsize2x2x1_ffma_aligna8", Product),
            ("sm80_xmma_fprop_implicit_gemm_f32f32_f32f32_f32_nchwkcrs_nchw_tilesize128x32x8_stage3_ffma", Other),
            ("my_sgemm", Other),
        ] {
            assert_eq!(
                KernelKind::of(&unstall_ingest::Shape { full_name: name.to_owned(), ..Default::default() }),
                kind,
                "{name}"
            );
        }
    }
}
