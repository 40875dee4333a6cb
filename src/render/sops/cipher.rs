//! sops writes each encrypted value as `ENC[AES256_GCM,data:…,iv:…,tag:…,type:…]`.

use aes_gcm::aead::consts::U32;
use aes_gcm::aead::{Aead, KeyInit, Payload};
use aes_gcm::aes::Aes256;
use aes_gcm::{AesGcm, Nonce};
use base64::prelude::{BASE64_STANDARD, Engine};

pub const PREFIX: &str = "ENC[AES256_GCM,data:";

pub fn is_ciphertext(text: &str) -> bool {
    text.starts_with(PREFIX)
}

/// sops uses nonces of 32 bytes, not the usual 12.
pub struct Cipher(AesGcm<Aes256, U32>);

pub struct Plaintext<'a> {
    pub bytes: Vec<u8>,
    /// This is sops' name of the type: `str`, `int`, `comment` and so on.
    pub kind: &'a str,
}

impl Cipher {
    pub fn new(data_key: &[u8]) -> Option<Self> {
        AesGcm::new_from_slice(data_key).ok().map(Self)
    }

    /// The result is `None` unless `text` is intact and was sealed with this key for this
    /// `context`.
    pub fn open<'a>(&self, text: &'a str, context: &str) -> Option<Plaintext<'a>> {
        let (data, rest) = text.strip_prefix(PREFIX)?.split_once(",iv:")?;
        let (nonce, rest) = rest.split_once(",tag:")?;
        let (tag, kind) = rest.strip_suffix(']')?.split_once(",type:")?;
        let nonce = BASE64_STANDARD.decode(nonce).ok()?;
        let nonce = Nonce::<U32>::try_from(nonce.as_slice()).ok()?;
        let mut sealed = BASE64_STANDARD.decode(data).ok()?;
        BASE64_STANDARD.decode_vec(tag, &mut sealed).ok()?;
        let bytes = self.0.decrypt(&nonce, Payload { msg: &sealed, aad: context.as_bytes() });
        Some(Plaintext { bytes: bytes.ok()?, kind })
    }
}
