//! Keeps a static binary from loading the host's libraries to look up a name.
//!
//! glibc has the hosts file and DNS built in. It would load any other source in `/etc/nsswitch.conf`, such as mDNS, with
//! the host's own glibc beside ours, and that crashes unless the two are of one version.

use std::ffi::{c_char, c_int};

/// To be called before there is a second thread.
#[expect(unsafe_code, reason = "only glibc's own function does this")]
pub fn confine() {
    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const c_char, sources: *const c_char) -> c_int;
    }
    // SAFETY: both are C strings that live for ever, and nothing is looking up a name yet.
    unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) };
}
