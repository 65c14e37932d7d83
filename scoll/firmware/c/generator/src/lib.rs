//! The C library's interface, from which come both its Rust exports and its header.

use scoll_op_kernels::table::{RECORDS, Record};
use scoll_op_kernels::{ElementType, Op};

const STATUSES: [(&str, &str); 7] = [
    ("SCOLL_OK", "success"),
    ("SCOLL_ERROR_NULL", "a pointer is null"),
    ("SCOLL_ERROR_OPERATOR", "the operator does not fit the type"),
    ("SCOLL_ERROR_SHAPE", "there is no such shape"),
    ("SCOLL_ERROR_SIZE", "the size is not within 1 to 2^24"),
    ("SCOLL_ERROR_RANK", "the rank or the root is not below the size"),
    ("SCOLL_ERROR_FANOUT", "the fanout is too small, or gives a node too many children"),
];

const SHAPES: [(&str, &str); 6] = [
    ("KARY", "Kary { fanout }"),
    ("BINOMIAL", "Binomial"),
    ("IN_ORDER_BINOMIAL", "InOrderBinomial"),
    ("KNOMIAL", "Knomial { radix: fanout }"),
    ("CHAINS", "Chains { fanout }"),
    ("IN_ORDER_BINARY", "InOrderBinary"),
];

/// The other rows are further names for these kernels.
fn kernels() -> impl Iterator<Item = &'static Record> {
    RECORDS.iter().filter(|row| row.element.canonical() == row.element)
}

/// The type in Rust and in C.
fn types(element: ElementType) -> (String, String) {
    let name = element.name();
    let scalar = |name: &str| match name {
        "freal16" => "F128".into(),
        "long_double" => "LongDouble".into(),
        _ => name.to_owned(),
    };
    let rust = match name.split_once('_') {
        Some(("complex", part)) => format!("Complex<{part}>"),
        Some(("located", value)) => format!("Located<{}>", scalar(value)),
        _ => scalar(name),
    };
    let c = match name.split_at(1) {
        ("i", bits) => format!("int{bits}_t"),
        ("u", bits) => format!("uint{bits}_t"),
        ("f", "32") => "float".into(),
        ("f", "64") => "double".into(),
        _ => format!("scoll_{name}"),
    };
    (rust, c)
}

fn lines<T>(items: impl IntoIterator<Item = T>, line: impl FnMut(T) -> String) -> String {
    Vec::from_iter(items.into_iter().map(line)).join("\n")
}

/// Rust source: the statuses, a function for each kernel, and the look-up of kernels and shapes.
pub fn exports() -> String {
    let statuses = lines(STATUSES.iter().enumerate(), |(number, (name, _))| {
        format!("const {name}: i32 = {number};")
    });
    let functions = lines(kernels(), |Record { op, element, .. }| {
        format!(
            "#[unsafe(no_mangle)]
            unsafe extern \"C\" fn scoll_{op}_{element}(left: *const u8, right: *const u8, out: *mut u8, count: usize) {{
                // SAFETY: the header asks the caller for what `run` needs.
                unsafe {{ run::<{}, {op:?}>(left, right, out, count) }}
            }}",
            types(*element).0
        )
    });
    let arms = lines(kernels(), |Record { op, element, .. }| {
        format!("(Op::{op:?}, ElementType::{element:?}) => Some(scoll_{op}_{element}),")
    });
    let shapes = lines(SHAPES.iter().enumerate(), |(number, (_, shape))| {
        format!("{number} => Some(Shape::{shape}),")
    });
    format!(
        "{statuses}
        {functions}
        fn exported(op: Op, element: ElementType) -> Option<Exported> {{ match (op, element) {{ {arms} _ => None }} }}
        fn shape_of(number: u32, fanout: usize) -> Option<Shape> {{ match number {{ {shapes} _ => None }} }}"
    )
}

/// The C header.
pub fn header() -> String {
    let constant = |kind: &str, name: &str, number: usize| {
        format!("    SCOLL_{kind}_{} = {number},", name.to_uppercase())
    };
    let canonical = ElementType::ALL.iter().filter(|element| element.canonical() == **element);
    format!(
        include_str!("header.in"),
        fanout = scoll_topo::MAXTREEFANOUT,
        statuses = lines(STATUSES.iter().enumerate(), |(number, (name, meaning))| format!(
            "    {name} = {number}, /* {meaning} */"
        )),
        ops = lines(Op::ALL, |&op| constant("OP", op.name(), op as usize)),
        elements =
            lines(ElementType::ALL, |&element| constant("TYPE", element.name(), element as usize)),
        shapes =
            lines(SHAPES.iter().enumerate(), |(number, (name, _))| constant("SHAPE", name, number)),
        sizes = lines(canonical, |&element| {
            format!(
                "typedef char scoll_size_of_{element}[sizeof({}) == {} ? 1 : -1];",
                types(element).1,
                element.size()
            )
        }),
        kernels = lines(kernels(), |Record { op, element, .. }| {
            let c = types(*element).1;
            format!(
                "void scoll_{op}_{element}(const {c} *left, const {c} *right, {c} *out, size_t count);"
            )
        }),
    )
}
