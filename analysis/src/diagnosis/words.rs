//! A diagnosis in words.

use super::View;
use crate::account::Claim;
use crate::libraries::Library;

/// What a rule has found out beyond its claim. A function is a fault that needs nothing more.
pub(crate) trait Fault: Send + Sync {
    fn tell(&self, view: &View, claim: &Claim) -> Words;
}

impl<F: Fn(&View, &Claim) -> Words + Send + Sync> Fault for F {
    fn tell(&self, view: &View, claim: &Claim) -> Words {
        self(view, claim)
    }
}

#[derive(Clone, Default)]
pub(crate) struct Words {
    pub title: String,
    pub evidence: Vec<String>,
    pub assumes: Vec<String>,
    /// A rule leaves this empty, and names a case of the libraries' advice.
    pub fix: String,
    pub case: &'static str,
    pub names: Vec<(&'static str, String)>,
    /// For a hang: what waits for it, and what to try second.
    pub waiting: Option<String>,
    pub otherwise: Option<String>,
}

impl Words {
    pub(crate) fn titled(title: impl Into<String>) -> Self {
        Self { title: title.into(), ..Self::default() }
    }

    pub(crate) fn because(mut self, evidence: impl Into<Option<String>>) -> Self {
        self.evidence.extend(evidence.into());
        self
    }

    pub(crate) fn assuming(self, assumption: &str) -> Self {
        self.assuming_if(true, assumption)
    }

    pub(crate) fn assuming_if(mut self, applies: bool, assumption: &str) -> Self {
        self.assumes.extend(applies.then(|| assumption.to_owned()));
        self
    }

    pub(crate) fn case(self, case: &'static str) -> Self {
        Self { case, ..self }
    }

    /// What a word in braces stands for in the advice.
    pub(crate) fn naming(mut self, word: &'static str, name: impl Into<String>) -> Self {
        self.names.push((word, name.into()));
        self
    }

    /// With the advice of the program's library; where no library has any, with the rule's own.
    pub(crate) fn advised(mut self, rule: &super::Rule, library: &Library) -> Self {
        if self.fix.is_empty() {
            let advice = library.advice(rule.id, self.case).unwrap_or(rule.fix).to_owned();
            self.fix = self.names.iter().fold(advice, |text, (word, name)| text.replace(&format!("{{{word}}}"), name));
        }
        self
    }
}

/// What progress finds is told as it is found, since all of it is reported.
impl Fault for Words {
    fn tell(&self, _: &View, _: &Claim) -> Words {
        self.clone()
    }
}
