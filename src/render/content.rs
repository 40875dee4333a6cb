//! Makes a value of one file: parses it or takes it as text, decrypts it and evaluates it.

use std::cell::OnceCell;
use std::sync::Arc;

use super::engine::{self, Parsed};
use super::inputs::one_source;
use super::sops::{self, Keys};
use super::template::{self, Delimiters, Evaluator};
use super::variables::Variables;
use super::{Engine, Inputs, Need, substitute};
use crate::api::{Failure, Layer, ObjectId, Reason, ValueStack};
use crate::files::{File, Files};
use crate::values::{self, Map, Node, Origin, Value};

pub(super) struct Contents<'a> {
    engine: &'a Engine,
    home: &'a str,
    pub evaluator: Evaluator<'a>,
    pub variables: Variables<'a>,
    /// The decryption Secret comes with its files if it exists.
    key_secret: Option<(ObjectId, Option<&'a Files>)>,
    keys: OnceCell<Result<Keys, String>>,
    /// These encrypted files were passed over for want of a key.
    pub left_out: Vec<String>,
}

/// A Secret always comes whole. This need names no file, which sets it apart from any layer's.
pub(super) fn key_need(stack: &ValueStack) -> Option<Need> {
    Some(Need::Source { id: stack.key_secret()?, patterns: Vec::new() })
}

pub(super) fn not_text(place: impl std::fmt::Display) -> Failure {
    let message = "this is not UTF-8, and values hold only text; store it in base64";
    Failure::new(Reason::InvalidValues, message).at(place)
}

impl<'a> Contents<'a> {
    pub fn new(
        stack: &'a ValueStack,
        inputs: &'a Inputs,
        engine: &'a Engine,
    ) -> Result<Self, Failure> {
        let secret = one_source(key_need(stack).and_then(|need| inputs.get(&need)));
        let files = secret.map_err(|failure| failure.at("spec.decryption"))?.map(|it| &*it.files);
        Ok(Self {
            engine,
            home: &stack.metadata.namespace,
            key_secret: stack.key_secret().map(|id| (id, files)),
            keys: OnceCell::new(),
            evaluator: Evaluator::new(engine, Delimiters::Braces, Map::new()),
            variables: Variables::new(inputs, engine),
            left_out: Vec::new(),
        })
    }

    /// These are the stack's variables, for both templates and `${NAME}`.
    pub fn define_variables(&mut self, variables: &Node) {
        self.evaluator.define("vars", variables.clone());
        self.variables.own = variables.clone();
        self.variables.has_secret_shape = self.evaluator.secret_shape;
    }

    pub fn was_left_out(&self, origin: &Origin) -> bool {
        self.left_out.last() == Some(&origin.to_string())
    }

    /// This returns what the layer makes of one file.
    pub fn read(
        &mut self,
        layer: &Layer,
        file: &File,
        origin: &Arc<Origin>,
        secret: bool,
    ) -> Parsed {
        // A file that fails gives no keys, so its own error need not be hidden.
        let before = (self.evaluator.secret_shape, self.evaluator.ever_read_secret);
        let parsed = self.evaluate(layer, file, origin, secret);
        parsed.inspect_err(|_| {
            (self.evaluator.secret_shape, self.evaluator.ever_read_secret) = before
        })
    }

    fn evaluate(
        &mut self,
        layer: &Layer,
        file: &File,
        origin: &Arc<Origin>,
        secret: bool,
    ) -> Parsed {
        self.engine.check_size(file, origin)?;
        if layer.literal || layer.as_map {
            let text = self.text(file, origin, secret)?;
            return match text {
                Some(text) if layer.template => self.evaluator.text(&text).map(Some),
                Some(text) if layer.substitute => {
                    substitute::strings(&text, &mut self.variables).map(Some)
                }
                text => Ok(text),
            };
        }
        if !layer.template && !layer.substitute {
            return self.tree(layer, file, origin, secret);
        }
        let is_sealed =
            |text: &str| sops::has_ciphertext(text) && self.sealed(file, origin, secret).is_some();
        let text = values::decode(&file.bytes, origin)?;
        if file.native || is_sealed(&text) {
            let tree = self.tree(layer, file, origin, secret)?;
            let fill = |tree| match layer.substitute {
                true => substitute::strings(&tree, &mut self.variables),
                false => self.evaluator.strings(&tree),
            };
            return tree.map(fill).transpose();
        }
        if layer.substitute && text.contains('$') {
            let documents =
                substitute::documents(&text, origin, secret, &mut self.variables, self.engine);
            return engine::combine(documents?, origin);
        }
        if layer.substitute || !template::is_template(&text) {
            return self.tree(layer, file, origin, secret);
        }
        if let Some(surprises) = self.engine.surprises.as_ref().filter(|_| !secret) {
            surprises.watch_template(origin, &text);
        }
        match engine::combine(self.evaluator.documents(&file.bytes, origin, secret)?, origin)? {
            Some(tree) if sops::is_encrypted(&tree) => {
                let message = "this template prints a sops file; encrypt a file of its own instead";
                Err(Failure::new(Reason::DecryptionFailed, message).at(origin))
            }
            tree => Ok(tree),
        }
    }

    /// This returns the file's tree as it is written, if sops wrote it.
    fn sealed(&self, file: &File, origin: &Arc<Origin>, secret: bool) -> Option<Node> {
        self.engine.parse(file, origin, secret).ok().flatten().filter(sops::is_encrypted)
    }

    fn tree(&mut self, layer: &Layer, file: &File, origin: &Arc<Origin>, secret: bool) -> Parsed {
        let tree = self.engine.parse(file, origin, secret)?;
        if !tree.as_ref().is_some_and(sops::is_encrypted) {
            return Ok(tree);
        }
        let tree = self.decrypt(file, origin, secret)?;
        // The binary format is JSON with one key. sops tells it from other JSON by the name alone.
        let is_json = values::decode(&file.bytes, origin)?.trim_start().starts_with('{');
        let may_be_binary = is_json && !file.native && !origin.file.ends_with(".json");
        // A layer that names that key asks for the text.
        let takes_content = layer.from_path.as_deref() == Some(sops::BINARY_CONTENT);
        match tree.as_ref().and_then(sops::binary_content).and_then(Node::as_str) {
            Some(text) if may_be_binary && !takes_content => {
                self.tree(layer, &File::new(text.to_owned()), origin, true)
            }
            _ => Ok(tree),
        }
    }

    /// This takes the file as one string.
    fn text(&mut self, file: &File, origin: &Arc<Origin>, secret: bool) -> Parsed {
        let text = str::from_utf8(&file.bytes).map_err(|_| not_text(origin))?;
        if !sops::has_ciphertext(text) {
            let value = Value::String(text.into());
            return Ok(Some(Node { value, origin: origin.clone(), line: 1, secret }));
        }
        if self.sealed(file, origin, secret).as_ref().and_then(sops::binary_content).is_none() {
            let message = "this holds sops ciphertext; to take it as text, encrypt it with \
                           sops --input-type binary --output-type json";
            return Err(Failure::new(Reason::DecryptionFailed, message).at(origin));
        }
        Ok(self.decrypt(file, origin, secret)?.as_ref().and_then(sops::binary_content).cloned())
    }

    fn decrypt(&mut self, file: &File, origin: &Arc<Origin>, secret: bool) -> Parsed {
        let failure = |message: String| Failure::new(Reason::DecryptionFailed, message).at(origin);
        let Some((id, files)) = &self.key_secret else {
            return Err(failure(
                "this file is encrypted with sops; name its age key in spec.decryption".into(),
            ));
        };
        let name = id.seen_from(self.home);
        let Some(files) = files else {
            if self.engine.skip_missing {
                self.left_out.push(origin.to_string());
                return Ok(None);
            }
            return Err(failure(format!(
                "this file is encrypted, and its key {name} does not exist; create it, or correct \
                 spec.decryption.secretRef"
            )));
        };
        let keys = self.keys.get_or_init(|| {
            Keys::from_files(files.iter().map(|(name, file)| (name, &*file.bytes)))
        });
        let keys = keys.as_ref().map_err(|why| failure(format!("{name}: {why}")))?;
        let tree = self.engine.decrypt(file, origin, keys)?;
        Ok(if secret { tree.as_ref().map(Node::classified) } else { tree })
    }
}
