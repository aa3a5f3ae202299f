//! The verdicts as text, Markdown and JSON.

use jemalloc_profile::internal::report::{amount, fitted, heading, place, printable, size};
use jemalloc_profile::internal::why::Explanation;
use jemalloc_profile::{Estimate, Profile};
use serde_json::{Map, Value, json};

use super::budget::{Amount, Budget, Verdict};
use super::owners::{Owner, Subject};
use crate::failure::Failed;
use crate::output::json;

/// How many findings are told, and how many owners for each.
const FINDINGS: usize = 10;
const OWNERS: usize = 5;

pub(super) fn advice(rate: Option<u64>, has_baseline: bool) -> String {
    let Some(rate) = rate else {
        return "the sampling is too coarse to judge this budget; allow more".to_owned();
    };
    let flag = match rate.ilog2() {
        20.. => format!("{}MiB", rate >> 20),
        10.. => format!("{}KiB", rate >> 10),
        _ => rate.to_string(),
    };
    format!(
        "the sampling is too coarse to judge this budget; take {} with --rate {flag} (lg_prof_sample:{})",
        if has_baseline {
            "both profiles"
        } else {
            "the profile"
        },
        rate.ilog2()
    )
}

/// A name as Markdown that shows it as it is.
fn code(text: &str) -> String {
    let text = printable(text);
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let (fence, pad) = ("`".repeat(longest + 1), if longest > 0 { " " } else { "" });
    match text.is_empty() {
        true => text,
        false => format!("{fence}{pad}{text}{pad}{fence}"),
    }
}

pub struct Finding<'a> {
    pub subject: &'a Subject,
    pub budget: Budget,
    pub verdict: Verdict,
    /// Why it cannot be judged.
    pub reason: Option<String>,
}

/// An owner to blame.
struct Blamed<'a> {
    owner: &'a Owner,
    /// The owner's change, or with no baseline all that it has.
    amount: Estimate,
    remark: &'static str,
}

pub(super) struct Report<'a> {
    now: &'a Profile,
    baseline: Option<&'a Profile>,
    /// The worst first.
    findings: Vec<Finding<'a>>,
}

impl<'a> Report<'a> {
    pub fn new(
        now: &'a Profile,
        baseline: Option<&'a Profile>,
        mut findings: Vec<Finding<'a>>,
    ) -> Self {
        let rank = |finding: &Finding| {
            let amounts = finding.subject.amounts;
            match finding.verdict {
                Verdict::Broken => (
                    0,
                    finding.budget.allowed(amounts.baseline.value) - amounts.now.value,
                ),
                Verdict::Unfinished => (1, -amounts.now.value),
                Verdict::Unsupported => (2, -amounts.now.value),
                Verdict::Undecided(_) => (3, -amounts.now.value),
                Verdict::Within => (4, -amounts.now.value),
            }
        };
        findings.sort_by(|a, b| {
            let ((a, a_size), (b, b_size)) = (rank(a), rank(b));
            a.cmp(&b).then(a_size.total_cmp(&b_size))
        });
        Self {
            now,
            baseline,
            findings,
        }
    }

    pub fn verdict(&self) -> Verdict {
        self.findings
            .first()
            .map_or(Verdict::Within, |it| it.verdict)
    }

    /// Why the worst finding has no verdict, if it has none.
    pub fn reason(&self) -> Option<&str> {
        self.findings.first()?.reason.as_deref()
    }

    /// The findings with the worst verdict, and what to say of the rest.
    fn told(&self) -> (&[Finding<'a>], Option<String>) {
        let is_like = |it: &&Finding| title(it.verdict) == title(self.verdict());
        let told = self
            .findings
            .iter()
            .take_while(is_like)
            .take(FINDINGS)
            .count();
        let (told, rest) = self.findings.split_at(told);
        let counts = rest.chunk_by(|a, b| title(a.verdict) == title(b.verdict));
        let counts =
            counts.map(|same| format!("{} {}", same.len(), title(same[0].verdict).to_lowercase()));
        let counts = counts.collect::<Vec<_>>().join(", ");
        (
            told,
            (!rest.is_empty()).then(|| format!("of the rest: {counts}")),
        )
    }

    fn blamed(&self, finding: &Finding<'a>) -> Vec<Blamed<'a>> {
        let owners = &finding.subject.owners;
        let gone = owners.iter().filter(|it| it.amounts.now.value == 0.0);
        let gone: Vec<_> = gone
            .map(|it| it.amounts.baseline)
            .filter(|it| !it.is_noise())
            .collect();
        let blame = |owner: &'a Owner| {
            let (amount, is_new) = (owner.amounts.change(), owner.amounts.baseline.value == 0.0);
            let remark = match self.baseline {
                None => "",
                _ if amount.is_noise() => "noise",
                _ if is_new && gone.iter().any(|&was| (amount - was).is_noise()) => "renamed?",
                _ if is_new => "new",
                _ => "",
            };
            Blamed {
                owner,
                amount,
                remark,
            }
        };
        let mut blamed: Vec<_> = owners
            .iter()
            .map(blame)
            .filter(|it| it.amount.value > 0.0)
            .collect();
        let is_doubtful = |it: &Blamed| matches!(it.remark, "noise" | "renamed?");
        blamed.sort_by(|a, b| {
            (is_doubtful(a).cmp(&is_doubtful(b))).then(b.amount.value.total_cmp(&a.amount.value))
        });
        if blamed.first().is_some_and(|it| !is_doubtful(it)) {
            blamed.retain(|it| it.remark != "noise");
        }
        blamed.truncate(if finding.verdict == Verdict::Broken {
            OWNERS
        } else {
            0
        });
        blamed
    }

    /// A value without a plus sign, and its error.
    fn amount(&self, estimate: Estimate) -> (String, String) {
        let (value, error) = amount(self.now, self.now.info().default_column, estimate);
        (value.trim_start_matches('+').to_owned(), error)
    }

    fn size(&self, estimate: Estimate) -> String {
        let (value, error) = self.amount(estimate);
        format!("{value} {error}")
    }

    fn share(&self, blamed: &Blamed) -> String {
        let sign = if self.baseline.is_some() { "+" } else { "" };
        format!("{sign}{}", self.size(blamed.amount))
    }

    /// `name` makes a user's text safe for where the sentence goes.
    fn sentence(&self, finding: &Finding<'a>, name: fn(&str) -> String) -> String {
        let Subject {
            labels,
            owner,
            amounts,
            ..
        } = finding.subject;
        let label = |(key, value): &(String, Option<String>)| match value {
            Some(value) => name(&format!("{key}={value}")),
            None => format!("memory with no {}", name(key)),
        };
        let parts: Vec<_> = (owner.as_deref().map(name).into_iter())
            .chain(labels.iter().map(label))
            .collect();
        let subject = if parts.is_empty() {
            "the total".to_owned()
        } else {
            parts.join(" under ")
        };
        let exact = |value| self.amount(Estimate::exact(value)).0;
        let (now, then) = (self.size(amounts.now), self.size(amounts.baseline));
        let facts = match finding.budget {
            Budget::Rss(_) => return self.rss_sentence(finding),
            Budget::Max(_) => format!(
                "is {now}, and may be {}",
                exact(finding.budget.allowed(0.0))
            ),
            Budget::Growth(allowed) => {
                let allowed = match allowed {
                    Amount::Percent(percent) => format!("{percent}%"),
                    Amount::Plain(size) | Amount::Bytes(size) => exact(size),
                };
                let percent = 100.0 * amounts.change().value / amounts.baseline.value;
                let percent = if percent.is_finite() {
                    format!(" ({percent:+.0}%)")
                } else {
                    String::new()
                };
                format!("went from {then} to {now}{percent}, and may grow by {allowed}")
            }
        };
        let blamed = self.blamed(finding);
        let first = blamed
            .first()
            .filter(|it| owner.is_none() && matches!(it.remark, "" | "new"));
        let culprit = first.map(|it| {
            let verb = if self.baseline.is_some() {
                "grew by"
            } else {
                "has"
            };
            format!("{} {verb} {}; ", name(&it.owner.name), self.size(it.amount))
        });
        format!("{}{subject} {facts}.", culprit.unwrap_or_default())
    }

    fn rss_sentence(&self, finding: &Finding<'a>) -> String {
        let [rss, allowed] = [
            finding.subject.amounts.now.value,
            finding.budget.allowed(0.0),
        ];
        let (rss, allowed) = (size(rss as u64), size(allowed as u64));
        match ["peak_rss", "rss"].map(|name| self.now.info().total(name).is_some()) {
            [true, _] => format!("the peak RSS is {rss}, and may be {allowed}."),
            [_, true] => format!("RSS is {rss}, and may be {allowed}."),
            _ => format!("RSS is not known, and may be {allowed}."),
        }
    }

    /// Why the findings that are told have no verdict, each reason once.
    fn reasons(&self) -> Vec<&str> {
        let mut reasons = Vec::new();
        for reason in self.told().0.iter().filter_map(|it| it.reason.as_deref()) {
            if !reasons.contains(&reason) {
                reasons.push(reason);
            }
        }
        reasons
    }

    /// What `jeheap why` would say first, if a budget for the peak of RSS is broken.
    fn where_rss_is(&self) -> Option<String> {
        let is_broken =
            |it: &&Finding| it.verdict == Verdict::Broken && matches!(it.budget, Budget::Rss(_));
        self.findings.iter().find(is_broken)?;
        let answer = Explanation::new("", self.now);
        (answer.accounts.peak.is_some()).then(|| answer.headline())
    }

    fn advice(&self) -> Option<String> {
        let Verdict::Undecided(rate) = self.verdict() else {
            return None;
        };
        Some(format!("T{}.", &advice(rate, self.baseline.is_some())[1..]))
    }

    fn baseline_notes(&self) -> impl Iterator<Item = String> {
        let notes = self
            .baseline
            .into_iter()
            .flat_map(|it| it.info().remarks(&[]));
        notes.map(|note| format!("the baseline: {note}"))
    }

    pub fn text(&self, width: Option<usize>) -> String {
        let ((told, rest), mut lines) = (self.told(), Vec::new());
        for finding in told {
            lines.push(format!(
                "{}: {}",
                title(finding.verdict),
                self.sentence(finding, printable)
            ));
            for blamed in self.blamed(finding) {
                let call = blamed.owner.call();
                let mut name = blamed.owner.name.clone();
                name.extend((!blamed.remark.is_empty()).then(|| format!(" ({})", blamed.remark)));
                name.extend(call.via.map(|via| format!("  via {via}")));
                let start = format!("{:>18}  ", self.share(&blamed));
                lines.push(fitted(
                    &start,
                    &printable(&name),
                    &place(call.file.as_deref(), call.line),
                    width,
                ));
            }
        }
        lines.extend(
            self.reasons()
                .iter()
                .map(|it| format!("Why: {}", printable(it))),
        );
        lines.extend(self.where_rss_is().map(|it| printable(&it)));
        lines.extend(self.advice());
        let notes = rest.into_iter().chain(self.baseline_notes());
        lines.extend(notes.map(|note| format!("# {}", printable(&note))));
        lines.join("\n") + "\n" + &heading(self.now, self.now.info().default_column, width)
    }

    pub fn markdown(&self) -> String {
        let ((told, rest), info) = (self.told(), self.now.info());
        let mut parts = vec![format!(
            "### Memory: {}",
            title(self.verdict()).to_lowercase()
        )];
        for finding in told {
            let sentence = self.sentence(finding, code);
            let (first, rest) = sentence.split_at(1);
            parts.push(first.to_uppercase() + rest);
            let row = |blamed: &Blamed| {
                let call = blamed.owner.call();
                let (via, at) = (
                    call.via.unwrap_or_default(),
                    place(call.file.as_deref(), call.line),
                );
                let [name, via, at] =
                    [&blamed.owner.name, &via, &at].map(|text| code(text).replace('|', "\\|"));
                format!(
                    "\n| {name} {} | {} | {via} | {at} |",
                    blamed.remark,
                    self.share(blamed)
                )
            };
            let rows: String = self.blamed(finding).iter().map(row).collect();
            let amount = if self.baseline.is_some() {
                "Change"
            } else {
                "Amount"
            };
            parts
                .extend((!rows.is_empty()).then(|| {
                    format!("| Owner | {amount} | Via | Line |\n|---|--:|---|---|{rows}")
                }));
        }
        parts.extend(self.reasons().iter().map(|it| format!("Why: {}", code(it))));
        parts.extend(self.where_rss_is().map(|it| code(&it)));
        parts.extend(self.advice());
        let facts = format!(
            "{} view, {}; ± is one standard error",
            info.view, info.default_column
        );
        let caveats = self.now.caveats();
        let remarks = info.remarks(&caveats);
        let notes = caveats
            .into_iter()
            .chain(remarks)
            .chain(self.baseline_notes());
        let items = [facts]
            .into_iter()
            .chain(rest)
            .chain(notes.map(|note| code(&note)));
        parts.push(items.map(|item| format!("- {item}\n")).collect());
        parts.join("\n\n")
    }

    pub fn json(&self, failed: &Failed) -> String {
        let owner = |blamed: &Blamed| {
            let (mut row, call) = (json::estimate(blamed.amount), blamed.owner.call());
            (row["owner"], row["via"]) = (json!(blamed.owner.name), json!(call.via));
            (row["owner_file"], row["owner_line"]) = (json!(call.file), json!(call.line));
            row
        };
        let row = |finding: &Finding<'a>| {
            let Subject {
                labels, amounts, ..
            } = finding.subject;
            let mut row = json::estimate(amounts.now);
            row["labels"] = labels
                .iter()
                .map(|(key, value)| (key.clone(), json!(value)))
                .collect::<Map<_, _>>()
                .into();
            row["owner"] = json!(finding.subject.owner);
            let (budget, baseline) = match finding.budget {
                Budget::Max(_) => ("max", self.baseline),
                Budget::Growth(_) => ("max_growth", self.baseline),
                Budget::Rss(_) => ("max_rss", None),
            };
            (row["budget"], row["reason"]) = (json!(budget), json!(finding.reason));
            row["baseline"] = json!(baseline.map(|_| json::estimate(amounts.baseline)));
            row["allowed"] = json!(finding.budget.allowed(amounts.baseline.value).round() as i64);
            (row["verdict"], row["rate"]) = match finding.verdict {
                Verdict::Broken => (json!("broken"), Value::Null),
                Verdict::Undecided(rate) => (json!("undecided"), json!(rate)),
                Verdict::Unfinished => (json!("unfinished"), Value::Null),
                Verdict::Unsupported => (json!("unsupported"), Value::Null),
                Verdict::Within => (json!("within"), Value::Null),
            };
            row["owners"] = self.blamed(finding).iter().map(owner).collect();
            row
        };
        json::report(self.now, failed, self.findings.iter().map(row).collect())
    }
}

fn title(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Broken => "Over budget",
        Verdict::Undecided(_) => "Too close to call",
        Verdict::Unfinished => "Cannot judge an unfinished run",
        Verdict::Unsupported => "Cannot judge",
        Verdict::Within => "Within budget",
    }
}
