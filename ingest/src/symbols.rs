//! The names of C++ functions and kernels.

use crate::Shape;

/// A symbol as its source spells it. One that is not mangled stays as it is.
pub(crate) fn demangle(symbol: &str) -> String {
    // The library also takes a bare type, and would turn a kernel named `f` into `float`.
    let parsed = symbol.starts_with("_Z").then(|| cpp_demangle::Symbol::new(symbol).ok()?.demangle().ok());
    parsed.flatten().unwrap_or_else(|| symbol.to_owned())
}

pub(crate) fn kernel(symbol: &str) -> Shape {
    let full_name = demangle(symbol);
    Shape { name: bare_kernel(&full_name), full_name, ..Shape::default() }
}

/// Without the return type, namespaces, templates and parameters.
pub(crate) fn bare_kernel(full: &str) -> String {
    let (mut depth, mut bare) = (0, String::new());
    for c in full.replace("(anonymous namespace)", "").chars() {
        match c {
            '<' => depth += 1,
            '>' => depth -= 1,
            _ if depth != 0 => {}
            '(' => break,
            ' ' | ':' => bare.clear(),
            _ => bare.push(c),
        }
    }
    if bare.is_empty() { full.to_owned() } else { bare }
}

#[cfg(test)]
mod tests {
    #[test]
    fn kernels_get_their_bare_names() {
        let kernel = "void at::native::(anonymous namespace)::apply<at::Sum<float>, 4>(int, at::Sum<float>)";
        let names =
            [kernel, "triton_poi_0", "_Z4scanPii", "_ZN2at5applyIfEEvi", "f"].map(|name| super::kernel(name).name);
        assert_eq!(names, ["apply", "triton_poi_0", "scan", "apply", "f"]);
    }
}
