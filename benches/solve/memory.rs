//! Peak memory, on Linux.

/// The resident memory at the start.
pub struct Memory(f64);

impl Memory {
    pub fn start() -> Self {
        // This resets the peak.
        _ = std::fs::write("/proc/self/clear_refs", "5");
        Self(Self(0.0).peak())
    }

    pub fn peak(&self) -> f64 {
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        let kibibytes =
            status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next()?.parse::<f64>().ok());
        1024.0 * kibibytes.unwrap_or(0.0) - self.0
    }
}
