//! A diagnosis in words.

use super::View;
use crate::account::Claim;
use crate::base::CallId;
use crate::libraries::{Duty, Habit, Library};
use crate::timeline::Timeline;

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
    /// Its advice comes before the library's.
    pub habit: Option<&'static Habit>,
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

    /// That of its habit, or of the program's libraries. The ways to fix host work are the same for all its rules.
    pub(crate) fn advice(&self, rule: &super::Rule, case: &str, timeline: &Timeline) -> String {
        let of = |rule: &str| Library::advice(&timeline.libraries, rule, case);
        let own = self.habit.and_then(|habit| habit.fix(rule.id, case));
        let advice = own.or_else(|| of(rule.id)).or_else(|| of("host-work")).unwrap_or(rule.fix).to_owned();
        self.names.iter().fold(advice, |text, (word, name)| text.replace(&format!("{{{word}}}"), name))
    }

    /// Whether its advice is to turn off what a library does unasked.
    pub(crate) fn is_a_switch(&self, rule: &super::Rule) -> bool {
        self.habit.is_some_and(|habit| habit.duty == Duty::Unasked && habit.fix(rule.id, self.case).is_some())
    }

    /// With its advice, and with what a library is known to do in these calls.
    pub(crate) fn advised(mut self, rule: &super::Rule, timeline: &Timeline, calls: &[CallId]) -> Self {
        if self.fix.is_empty() {
            let known = || timeline.habits_of(calls).into_iter().find(|habit| habit.fix(rule.id, self.case).is_some());
            if let Some(habit) = self.habit.is_none().then(known).flatten() {
                self.evidence.push(format!("this is {}", habit.is));
                self.habit = Some(habit);
            }
            self.fix = self.advice(rule, self.case, timeline);
        }
        self
    }
}

/// For a fault whose price depends on what it is found to be, and for all that progress finds.
impl Fault for Words {
    fn tell(&self, _: &View, _: &Claim) -> Words {
        self.clone()
    }
}
