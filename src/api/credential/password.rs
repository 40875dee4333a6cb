//! The kind `GeneratedPassword`.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::api::syntax::require;

const LETTERS_AND_DIGITS: &str = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789";
const DEFAULT_LENGTH: usize = 32;
/// With the fewest characters, the shortest password has 64 bits.
const SHORTEST: usize = 16;
const FEWEST_CHARACTERS: usize = 16;
const LONGEST: usize = 1024;

/// Makes a random password once, under the key `password` of a Secret of the same name.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct PasswordSpec {
    /// How many characters the password has.
    #[schemars(with = "i64", range(min = SHORTEST, max = LONGEST))]
    pub length: usize,
    /// Every character that may occur, each once: printable ASCII without the space. Default:
    /// letters and digits.
    #[schemars(length(min = FEWEST_CHARACTERS, max = 94), regex(pattern = r"^[!-~]*$"))]
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "self.split('').all(c, self.indexOf(c) == self.lastIndexOf(c))",
        "message": "list each of the characters once",
    }]))]
    pub characters: String,
}

impl Default for PasswordSpec {
    fn default() -> Self {
        Self { length: DEFAULT_LENGTH, characters: LETTERS_AND_DIGITS.to_owned() }
    }
}

impl PasswordSpec {
    pub const PASSWORD: &str = "password";

    pub(super) fn validated(self) -> Result<Self, String> {
        require((SHORTEST..=LONGEST).contains(&self.length), || {
            format!("set length to between {SHORTEST} and {LONGEST}")
        })?;
        let distinct: BTreeSet<u8> = self.characters.bytes().filter(u8::is_ascii_graphic).collect();
        require(
            distinct.len() == self.characters.len() && distinct.len() >= FEWEST_CHARACTERS,
            || {
                format!(
                    "list at least {FEWEST_CHARACTERS} characters, each once: printable ASCII without the space"
                )
            },
        )?;
        Ok(self)
    }
}
