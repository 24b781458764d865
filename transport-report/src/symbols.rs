//! Call sites in C programs: return addresses, and the lines that they stand for.

use std::{
    collections::BTreeMap,
    env,
    ffi::{CStr, c_void},
    mem::MaybeUninit,
    path::Path,
    ptr,
    sync::Mutex,
};

use transport_core::backend::lock;

/// Those of Rust's newer mangling and its runtime, and of the C functions of our libraries.
const PREFIXES: [&str; 5] = ["_R", "__rust_", "transport_", "shmem_", "pshmem_"];

/// Where the innermost call into this library returns to, or 0. It unwinds the stack.
pub fn return_address() -> usize {
    static IS_OURS: Mutex<BTreeMap<usize, bool>> = Mutex::new(BTreeMap::new());
    let (mut known, mut found, mut is_inside) = (lock(&IS_OURS), 0, false);
    backtrace::trace(|frame| {
        let address = frame.ip().addr();
        if *known.entry(address).or_insert_with(|| is_ours(address)) {
            is_inside = true;
        } else if is_inside {
            found = address;
        }
        found == 0
    });
    found
}

/// A program that is linked statically shares this library's module, so names must tell.
fn is_ours(address: usize) -> bool {
    let ours = module((is_ours as fn(usize) -> bool as *const ()).addr());
    let mut is_ours = module(address) == ours;
    if is_ours && !ours.is_some_and(|(name, _)| name.starts_with("libtransport")) {
        // The last symbol is the function that the others were inlined into.
        backtrace::resolve(as_pointer(address), |symbol| {
            let name = symbol.name().and_then(|name| name.as_str()).unwrap_or_default();
            is_ours = match symbol.filename() {
                Some(file) => file.extension().is_some_and(|extension| extension == "rs"),
                None => is_our_name(name),
            };
        });
    }
    is_ours
}

/// Rust's older mangling ends in a hash. It has dots inside, and the compiler may add a dotted suffix.
fn is_our_name(name: &str) -> bool {
    let ends_in_hash = |part: &str| {
        let hash = part.len().checked_sub(20).and_then(|start| part.get(start..));
        hash.is_some_and(|it| it.starts_with("17h"))
    };
    name.split('.').any(ends_in_hash) || PREFIXES.iter().any(|it| name.starts_with(it))
}

/// The line of the call that returns to `address`. Without debugging information, it gives the
/// function if that is known, and what `addr2line -e MODULE OFFSET` takes.
pub fn describe(address: usize) -> String {
    let (mut line, mut function) = (None, None);
    backtrace::resolve(as_pointer(address), |symbol| {
        if let (None, Some(file), Some(number)) = (&line, symbol.filename(), symbol.lineno()) {
            let here = env::current_dir().unwrap_or_default();
            line = Some(format!("{}:{number}", file.strip_prefix(here).unwrap_or(file).display()));
        }
        function = symbol.name().map(|name| format!("{name:#} in "));
    });
    line.unwrap_or_else(|| {
        let (name, base) = module(address).unwrap_or_default();
        // The address itself may be on the next line.
        format!("{}{name}+{:#x}", function.unwrap_or_default(), address - base - 1)
    })
}

fn as_pointer(address: usize) -> *mut c_void {
    ptr::without_provenance_mut(address)
}

/// The file name of the executable or library that holds `address`, and where that starts.
fn module(address: usize) -> Option<(String, usize)> {
    let mut info = MaybeUninit::<libc::Dl_info>::zeroed();
    // SAFETY: `dladdr` only compares the address, and any bytes are a `Dl_info`.
    let (found, info) =
        unsafe { (libc::dladdr(as_pointer(address), info.as_mut_ptr()), info.assume_init()) };
    (found != 0 && !info.dli_fname.is_null()).then(|| {
        // SAFETY: it is a C string of the loader's, which lives as long as the module.
        let path = unsafe { CStr::from_ptr(info.dli_fname) }.to_string_lossy();
        let name = Path::new(&*path).file_name().unwrap_or_default();
        (name.to_string_lossy().into_owned(), info.dli_fbase.addr())
    })
}

#[test]
fn a_name_tells_our_functions_from_the_programs() {
    let method = "_ZN4core6caller30_$LT$impl$u20$core..Engine$GT$9call_site17h0123456789abcdefE";
    for ours in
        [method, &format!("{method}.llvm.42"), "_RNvC4core3put", "__rust_try", "pshmem_long_p"]
    {
        assert!(is_our_name(ours), "{ours}");
    }
    for theirs in ["main", "step.constprop.0", "_ZN6solver4stepEv"] {
        assert!(!is_our_name(theirs), "{theirs}");
    }
}
