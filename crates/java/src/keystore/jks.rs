//! Java's own key store format. The crate for it cannot open a trust store without its password,
//! as Java can, and allocates whatever a damaged file asks for.

use openssl::sha::sha1;

pub const MAGIC: [u8; 4] = [0xfe, 0xed, 0xfe, 0xed];
pub const WRONG_PASSWORD: &str = "does not open with the store's password, or is damaged";

const DIGEST: usize = 20;
const KEY_ENTRY: usize = 1;
const CERTIFICATE_ENTRY: usize = 2;

pub struct StoreEntry<'a> {
    pub sealed_key: Option<&'a [u8]>,
    pub certificates: Vec<&'a [u8]>,
}

/// The password guards only against change, so without one nothing is checked.
pub fn read<'a>(file: &'a [u8], password: Option<&str>) -> Result<Vec<StoreEntry<'a>>, String> {
    let cut_short = "is a damaged JKS file";
    let (body, digest) = file.split_last_chunk::<DIGEST>().ok_or(cut_short)?;
    let signed = |password| sha1(&[&utf16(password)[..], b"Mighty Aphrodite", body].concat());
    if password.is_some_and(|password| signed(password) != *digest) {
        return Err(WRONG_PASSWORD.into());
    }
    Ok(entries(&mut Reader(body)).ok_or(cut_short)?)
}

fn entries<'a>(input: &mut Reader<'a>) -> Option<Vec<StoreEntry<'a>>> {
    input.take(MAGIC.len())?;
    let names_types = input.number(4)? == 2;
    let certificate = |input: &mut Reader<'a>| {
        if names_types {
            input.counted(2)?;
        }
        input.counted(4)
    };
    let mut entries = Vec::new();
    for _ in 0..input.number(4)? {
        let kind = input.number(4)?;
        let (_alias, _date) = (input.counted(2)?, input.take(8)?);
        let (sealed_key, count) = match kind {
            KEY_ENTRY => (Some(input.counted(4)?), input.number(4)?),
            CERTIFICATE_ENTRY => (None, 1),
            _ => return None,
        };
        let certificates = (0..count).map(|_| certificate(input)).collect::<Option<_>>()?;
        entries.push(StoreEntry { sealed_key, certificates });
    }
    Some(entries)
}

/// The key as PKCS#8, if the password is right.
pub fn unseal(sealed: &[u8], password: &str) -> Option<Vec<u8>> {
    let mut info = Reader(Reader(sealed).der()?);
    let (_algorithm, data) = (info.der()?, info.der()?);
    let (salt, data) = data.split_first_chunk::<DIGEST>()?;
    let (hidden, check) = data.split_last_chunk::<DIGEST>()?;
    let password = utf16(password);
    let digest = |bytes: &[u8]| sha1(&[&password, bytes].concat());
    let stream = std::iter::successors(Some(digest(salt)), |last| Some(digest(last))).flatten();
    let key: Vec<u8> = hidden.iter().zip(stream).map(|(byte, mask)| byte ^ mask).collect();
    (digest(&key) == *check).then_some(key)
}

fn utf16(password: &str) -> Vec<u8> {
    password.encode_utf16().flat_map(u16::to_be_bytes).collect()
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    fn number(&mut self, width: usize) -> Option<usize> {
        Some(self.take(width)?.iter().fold(0, |number, byte| number << 8 | usize::from(*byte)))
    }

    /// Bytes that follow their length.
    fn counted(&mut self, width: usize) -> Option<&'a [u8]> {
        let length = self.number(width)?;
        self.take(length)
    }

    /// The content of the next DER element.
    fn der(&mut self) -> Option<&'a [u8]> {
        self.take(1)?;
        match self.number(1)? {
            short @ ..0x80 => self.take(short),
            long => self.counted(long - 0x80),
        }
    }
}
