//! Frameworks run most operators through a few generic kernels, which only a template argument tells apart.

use unstall_ingest::Shape;

const GENERIC: [&str; 4] = ["elementwise_kernel", "reduce_kernel", "multi_tensor_apply_kernel", "_grid_stride_kernel"];
/// Namespaces, types and wrappers.
const PLUMBING: [&str; 30] = [
    "at",
    "native",
    "std",
    "c10",
    "anonymous",
    "namespace",
    "unnamed",
    "detail",
    "binary_internal",
    "templates",
    "cuda",
    "void",
    "bool",
    "char",
    "short",
    "int",
    "long",
    "unsigned",
    "float",
    "double",
    "Half",
    "BFloat16",
    "true",
    "false",
    "AUnaryFunctor",
    "BUnaryFunctor",
    "BinaryFunctor",
    "ReduceOp",
    "func_wrapper_t",
    "distribution_nullary_kernel",
];

fn functor(shape: &Shape) -> Option<&str> {
    let is_generic =
        GENERIC.iter().any(|end| shape.name.ends_with(end)) || matches!(&*shape.name, "Kernel" | "Kernel2");
    if !is_generic {
        return None;
    }
    let (_, arguments) = shape.full_name.split_once(&format!("{}<", shape.name))?;
    let is_telling = |word: &&str| {
        word.starts_with(char::is_alphabetic)
            && !PLUMBING.contains(word)
            && !["gpu_kernel", "TensorList", "FusedOptimizerTensorList"].iter().any(|start| word.starts_with(start))
    };
    arguments.split(|c: char| !c.is_alphanumeric() && c != '_').find(is_telling)
}

/// Makes `vectorized_elementwise_kernel` into `vectorized_elementwise_kernel<MulFunctor>`.
pub(crate) fn tell_apart(mut shape: Shape) -> Shape {
    // Numba adds tags that hold the kernel's whole signature, or in early versions a number.
    let end = shape
        .full_name
        .find("[abi:v")
        .or(shape.full_name.find('$').filter(|_| shape.full_name.starts_with("cudapy::")));
    if let Some(name) = end.and_then(|end| shape.full_name[..end].rsplit([':', ' ']).next()) {
        shape.name = name.to_owned();
    } else if let Some(functor) = functor(&shape) {
        shape.name = format!("{}<{}>", shape.name, crate::base::clip(functor, 28));
    }
    shape
}

/// A kernel's name as its profiler gives it.
pub(crate) fn bare_name(shape: &Shape) -> &str {
    shape
        .name
        .split_once('<')
        .filter(|_| !shape.full_name.starts_with(&shape.name))
        .map_or(&shape.name, |(bare, _)| bare)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_generic_kernel_is_named_by_its_functor() {
        let named = |name: &str, full_name: &str| {
            let mut shape = Shape::default();
            (shape.name, shape.full_name) = (name.to_owned(), full_name.to_owned());
            tell_apart(shape)
        };
        let multiply = named(
            "elementwise_kernel",
            "void at::native::elementwise_kernel<(int)128, (int)2, void \
             at::native::gpu_kernel_impl_nocast<at::native::BinaryFunctor<float, float, float, \
             at::native::binary_internal::MulFunctor<float>>>(int)>(int, T3)",
        );
        assert_eq!((&*multiply.name, bare_name(&multiply)), ("elementwise_kernel<MulFunctor>", "elementwise_kernel"));
        assert_eq!(named("cw51cXTLS]", "__main__::relax[abi:v1][abi:cw51cXTLS](Array<float, 2>)").name, "relax");
        assert_eq!(named("advect", "void advect<Upwind>(float*)").name, "advect");
    }
}
