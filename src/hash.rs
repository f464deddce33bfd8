//! FNV-1a, whose results are stored in the cluster and so must never change.

/// The 32-bit form, which NVIDIA's digests and DaemonSet names use.
pub fn fnv32(text: &str) -> u32 {
    text.bytes().fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
}

/// Sixteen hex digits that tell one content from another.
pub fn fingerprint(text: &str) -> String {
    let (mut hash, mut bytes) = (0xcbf2_9ce4_8422_2325_u64, text.as_bytes());
    // Each plan hashes every manifest, and in the tests' unoptimised build an iterator costs several calls a byte.
    while let [byte, rest @ ..] = bytes {
        hash = (hash ^ *byte as u64).wrapping_mul(0x0100_0000_01b3);
        bytes = rest;
    }
    format!("{hash:016x}")
}

#[cfg(test)]
mod tests {
    #[test]
    fn both_widths_give_the_published_values() {
        assert_eq!(super::fnv32("foobar"), 0xbf9c_f968);
        assert_eq!(super::fingerprint("foobar"), "85944171f73967e8");
    }
}
