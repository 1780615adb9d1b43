//! The password hashes that `htpasswd` writes.

use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use md5::{Digest, Md5};
use sha_crypt::{PasswordHashRef, PasswordVerifier, ShaCrypt};

pub(super) enum PasswordHash {
    /// `htpasswd -B`.
    Bcrypt(String),
    /// `htpasswd -2` and `-5`.
    ShaCrypt(String),
    /// `htpasswd -m`, its default, with the scheme `apr1`; or `openssl passwd -1`, with the scheme `1`.
    Md5Crypt { scheme: String, salt: String, checksum: String },
    /// `htpasswd -s`.
    Sha1(Vec<u8>),
}

impl PasswordHash {
    pub(super) fn parse(text: &str) -> Option<Self> {
        if let Some(encoded) = text.strip_prefix("{SHA}") {
            return STANDARD.decode(encoded).ok().filter(|bytes| bytes.len() == 20).map(Self::Sha1);
        }
        match text.split('$').collect::<Vec<_>>()[..] {
            ["", "2a" | "2b" | "2y", ..] => text.parse::<bcrypt::HashParts>().ok().map(|_| Self::Bcrypt(text.into())),
            ["", scheme @ ("5" | "6"), .., _, checksum] if checksum.len() == if scheme == "5" { 43 } else { 86 } => {
                PasswordHashRef::new(text).ok().map(|_| Self::ShaCrypt(text.into()))
            }
            ["", scheme @ ("apr1" | "1"), salt, checksum] if checksum.len() == 22 => {
                Some(Self::Md5Crypt { scheme: scheme.into(), salt: salt.into(), checksum: checksum.into() })
            }
            _ => None,
        }
    }

    /// This may take a second, so it must not run on a loop.
    pub(super) fn matches(&self, password: &[u8]) -> bool {
        match self {
            Self::Bcrypt(hash) => bcrypt::verify(password, hash).unwrap_or(false),
            Self::ShaCrypt(hash) => ShaCrypt::default().verify_password(password, hash.as_str()).is_ok(),
            Self::Md5Crypt { scheme, salt, checksum } => {
                verify_slices_are_equal(&md5_crypt(scheme, salt.as_bytes(), password), checksum.as_bytes()).is_ok()
            }
            Self::Sha1(hash) => {
                verify_slices_are_equal(digest(&SHA1_FOR_LEGACY_USE_ONLY, password).as_ref(), hash).is_ok()
            }
        }
    }
}

/// The checksum of FreeBSD's MD5-based `crypt`. Apache's variant differs only in the scheme's name, which is hashed too.
fn md5_crypt(scheme: &str, salt: &[u8], password: &[u8]) -> Vec<u8> {
    let filler = Md5::digest([password, salt, password].concat());
    let mut first = [password, b"$", scheme.as_bytes(), b"$", salt].concat();
    first.extend(filler.iter().cycle().take(password.len()));
    let len_bits = usize::BITS - password.len().leading_zeros();
    first.extend((0..len_bits).map(|bit| if password.len() >> bit & 1 == 1 { 0 } else { password[0] }));

    let sum = (0..1000).fold(Md5::digest(first), |sum, round| {
        let (start, end) = if round % 2 == 1 { (password, &sum[..]) } else { (&sum[..], password) };
        let unless_multiple = |divisor, bytes| if round % divisor == 0 { &[][..] } else { bytes };
        Md5::digest([start, unless_multiple(3, salt), unless_multiple(7, password), end].concat())
    });

    // The bytes are shuffled into groups, and each group is written six bits at a time, from its low end.
    const ALPHABET: &[u8; 64] = b"./0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    const GROUPS: [&[usize]; 6] = [&[0, 6, 12], &[1, 7, 13], &[2, 8, 14], &[3, 9, 15], &[4, 10, 5], &[11]];
    let encode = |group: &[usize]| {
        let bits = group.iter().fold(0, |bits, &index| bits << 8 | usize::from(sum[index]));
        (0..=group.len()).map(move |digit| ALPHABET[bits >> (6 * digit) & 63])
    };
    GROUPS.into_iter().flat_map(encode).collect()
}
