//! `jeheap check`: a gate for CI, which fails when memory breaks a budget.

mod budget;
mod owners;
mod report;
mod support;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use clap::{ArgGroup, Args};
use jemalloc_profile::internal::query::Query;
use jemalloc_profile::{Column, Error, Estimate, Key, Profile, View};

use self::budget::{Amount, Budget, Sampling, Verdict};
use self::owners::{Owner, Subject};
use self::report::{Finding, Report};
use self::support::{Support, is_beside_the_heap};
use crate::failure::{Failed, Failure, Result, about, usage};
use crate::input::Input;
use crate::input::source::Source;
use crate::output::{Output, grouping};
use crate::room;
use crate::terminal::{warn, width};

/// The size that is assumed for objects that no sample has hit.
const SMALL_OBJECT: f64 = 16.0;

#[derive(Args)]
#[group(skip)]
#[command(group(ArgGroup::new("budget").required(true).multiple(true)))]
pub struct Check {
    /// The most that there may be, such as 200MiB
    #[arg(long, value_name = "SIZE", group = "budget", value_parser = budget::size)]
    max: Option<Amount>,
    /// The most resident memory that there may be: a run's peak RSS, or a node's RSS now
    #[arg(long, value_name = "SIZE", group = "budget", value_parser = budget::size)]
    max_rss: Option<Amount>,
    /// The most that it may grow from the baseline, such as 10% or 20MiB
    #[arg(long, value_name = "PERCENT-OR-SIZE", group = "budget", requires = "baseline", value_parser = budget::growth)]
    max_growth: Option<Amount>,
    /// An earlier profile, of this build or another
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// Judge only this owner: a function's name, or the end of its path. Repeat it to judge several, each alone
    #[arg(long, value_name = "NAME")]
    owner: Vec<String>,
    /// Judge each owner, node or value of a label alone [default: the total]
    #[arg(long, value_name = "KEY,...", value_delimiter = ',')]
    by: Vec<String>,
    /// Print a summary for a pull request
    #[arg(long, conflicts_with = "json")]
    markdown: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    input: Input,
}

/// What the filters have found nothing for, in any profile so far. Each may be misspelt.
struct Unmatched {
    labels: Vec<(String, String)>,
    is_focus: bool,
}

impl Unmatched {
    fn reason(&self) -> Option<String> {
        let label = |(key, value): &(String, String)| {
            format!(
                "no sample has the label {key}={value}; `jeheap top --by {key}` lists its values"
            )
        };
        let focus = "no sample passes --focus; `jeheap top --by function` lists the functions";
        (self.labels.first().map(label)).or(self.is_focus.then(|| focus.to_owned()))
    }
}

fn load(input: &Input, query: &Query, unmatched: &mut Unmatched) -> Result<(Profile, Failed)> {
    let (mut profile, failed) = input.prepare(query, |loader, sources| {
        let all = loader.merged(sources)?;
        unmatched.labels.retain(|(key, value)| {
            !(all.samples()).any(|sample| sample.label(key).unwrap_or_default() == value)
        });
        Ok(all)
    })?;
    unmatched.is_focus &= profile.samples().len() == 0;
    input.shape(&mut profile, query)?;
    profile.check_column(profile.info().default_column)?;
    room::check_text(&profile, 1)?;
    Ok((profile, failed))
}

fn load_baseline(
    path: &Path,
    input: &mut Input,
    query: &Query,
    now: &Profile,
    unmatched: &mut Unmatched,
) -> Result<Profile> {
    input.resolved = Some(vec![Source::File(path.to_owned())]);
    let (baseline, _) = load(input, query, unmatched)?;
    let (ours, theirs) = (now.info(), baseline.info());
    if ours.view != theirs.view {
        return Err(about(path)(Error::DifferentViews(ours.view, theirs.view)));
    }
    if ours.is_diff || theirs.is_diff {
        return usage("a difference has no baseline; give it --max, or give the two profiles");
    }
    baseline
        .check_column(ours.default_column)
        .map_err(about(path))?;
    Ok(baseline)
}

/// A peak is one moment. If much of the baseline's has gone, the two may be of different stages.
fn other_moment(now: &Profile, subjects: &[Subject]) -> Option<String> {
    let owners = subjects.iter().flat_map(|subject| &subject.owners);
    let all: f64 = owners.clone().map(|it| it.amounts.baseline.value).sum();
    let fall = |owner: &&Owner| -owner.amounts.change().value;
    let fallen = owners.filter(|it| !it.amounts.change().is_noise());
    let most = fallen.max_by(|a, b| fall(a).total_cmp(&fall(b)))?;
    (now.info().view == View::Peak && fall(&most) > all / 4.0).then(|| {
        format!(
            "{} had far more at the baseline's peak; if the peaks came at different stages, \
             an owner that seems new may not be",
            most.name
        )
    })
}

fn sampling(now: &Profile, baseline: Option<&Profile>, verdicts: usize) -> Sampling {
    let info = now.info();
    let is_peak = info.view == View::Peak;
    // jemalloc's own peak moves in steps. The agent's, which comes with no statistics, is exact.
    let has_steps = baseline.is_some_and(|it| it.info().total("allocated").is_some());
    Sampling {
        rate: info.sample_rate,
        baseline_rate: baseline.map_or(0, |it| it.info().sample_rate),
        per_byte: match info.default_column.is_bytes() {
            true => 1.0,
            false => 1.0 / SMALL_OBJECT,
        },
        is_peak,
        rounding: if is_peak && has_steps {
            1.0 / 64.0
        } else {
            0.0
        },
        verdicts,
    }
}

impl Check {
    pub fn run(mut self) -> Result<Failed> {
        if let Some(path) = self.baseline.as_deref().filter(|path| !path.exists()) {
            return Err(about(path)(
                "no such file; save a baseline with `jeheap run -o` or `jeheap collect -o`",
            ));
        }
        let input = &mut self.input;
        input.for_owners = true;
        input.is_compared = true;
        let query = input.query(false, &[])?;
        let is_narrowed =
            !(self.owner.is_empty() && query.labels.is_empty() && query.focus.is_none());
        let is_of_part = is_narrowed || !self.by.is_empty() || query.ignore.is_some();
        if is_of_part && self.max.or(self.max_growth).is_none() {
            return usage(
                "--max-rss is for all the memory of all sources; give a part's budget with --max",
            );
        }
        let mut unmatched = Unmatched {
            labels: query.labels.clone(),
            is_focus: query.focus.is_some(),
        };
        let (mut now, failed) = load(input, &query, &mut unmatched)?;
        let baseline = (self.baseline.as_deref())
            .map(|path| load_baseline(path, input, &query, &now, &mut unmatched));
        let baseline = baseline.transpose()?;
        let budgets = self.budgets(now.info().default_column)?;
        let subjects = self.subjects(&now, baseline.as_ref())?;

        let is_empty = |it: &Subject| it.owner.is_none() && it.owners.is_empty();
        if !budgets.is_empty() && subjects.iter().any(is_empty) {
            let note = "there are no samples to judge".to_owned();
            warn(&note);
            now.info_mut().notes.push(note);
        }

        let note = other_moment(&now, &subjects);
        now.info_mut().notes.extend(note);

        let sampling = sampling(&now, baseline.as_ref(), subjects.len() * budgets.len());
        let support = Support::new(&now, baseline.as_ref(), is_narrowed);
        let mut findings = Vec::new();
        for subject in &subjects {
            let unknown = (unmatched.reason())
                .or_else(|| Self::unknown_name(subject, &now, baseline.as_ref()));
            let amounts = [subject.amounts.now, subject.amounts.baseline];
            for &budget in &budgets {
                let verdict = sampling.judge(budget, amounts[0], amounts[1]);
                let (verdict, reason) = support.heap(budget, amounts, verdict, unknown.clone());
                findings.push(Finding {
                    subject,
                    budget,
                    verdict,
                    reason,
                });
            }
        }
        let mut resident = Subject::default();
        resident.amounts.now = Estimate::exact(support.rss_bytes().unwrap_or(0) as f64);
        if let Some(budget) = self.max_rss.map(Budget::Rss) {
            let (subject, (verdict, reason)) = (&resident, support.rss(budget.allowed(0.0)));
            findings.push(Finding {
                subject,
                budget,
                verdict,
                reason,
            });
        }
        let report = Report::new(&now, baseline.as_ref(), findings);
        let text = match (self.json, self.markdown) {
            (true, _) => report.json(&failed),
            (_, true) => report.markdown(),
            _ => report.text(width()),
        };
        Output::Stdout.write(text.as_bytes())?;
        match report.verdict() {
            Verdict::Broken => return Err(Failure::WithCode("over budget".to_owned(), 4)),
            Verdict::Undecided(rate) => warn(report::advice(rate, baseline.is_some())),
            Verdict::Unfinished | Verdict::Unsupported => {
                let reason = report.reason().unwrap_or_default();
                return Err(Failure::WithCode(format!("cannot judge: {reason}"), 3));
            }
            Verdict::Within => {}
        }
        if is_narrowed {
            let beside = support
                .gaps
                .iter()
                .filter(|it| it.matters && is_beside_the_heap(it));
            beside.for_each(|it| warn(format_args!("only samples were judged, and {}", it.note)));
        }
        Ok(failed)
    }

    fn budgets(&self, column: Column) -> Result<Vec<Budget>> {
        let is_size = |amount| matches!(amount, Some(Amount::Bytes(_)));
        if !column.is_bytes() && (is_size(self.max) || is_size(self.max_growth)) {
            return usage(format!(
                "{column} counts objects; give its budget with no unit"
            ));
        }
        let budgets = [
            self.max.map(Budget::Max),
            self.max_growth.map(Budget::Growth),
        ];
        Ok(budgets.into_iter().flatten().collect())
    }

    /// Why a subject may have no memory only because a name is misspelt.
    fn unknown_name(
        subject: &Subject,
        now: &Profile,
        baseline: Option<&Profile>,
    ) -> Option<String> {
        if let Some(name) = subject.owner.as_ref().filter(|_| subject.owners.is_empty()) {
            return Some(format!(
                "no sample has the owner {name:?}; `jeheap top` lists them"
            ));
        }
        let has = |it: &Profile, key: &String| it.label_keys().contains(key);
        let mut absent = subject.labels.iter().filter(|(_, value)| value.is_none());
        let (key, _) =
            absent.find(|(key, _)| !has(now, key) && !baseline.is_some_and(|it| has(it, key)))?;
        Some(format!(
            "no sample has the label {key:?}; `jeheap top` shows the labels"
        ))
    }

    /// There is at least one.
    fn subjects(&self, now: &Profile, baseline: Option<&Profile>) -> Result<Vec<Subject>> {
        let mut keys = match self.by.is_empty() {
            true => Vec::new(),
            false => grouping::keys(now, &self.by, Key::Owner),
        };
        let by_owner = keys.contains(&Key::Owner);
        keys.retain(|key| *key != Key::Owner);
        let name_of = |key: &Key| match key {
            Key::Label(name) => Ok(name.clone()),
            _ => usage("budgets are for owners, nodes and labels; give --by one of those"),
        };
        let names = keys.iter().map(name_of).collect::<Result<Vec<_>>>()?;
        for key in &names {
            let values = |it: &Profile| -> BTreeSet<_> {
                it.samples()
                    .map(|sample| sample.label(key).map(str::to_owned))
                    .collect()
            };
            if baseline
                .is_some_and(|it| it.samples().len() > 0 && values(it).is_disjoint(&values(now)))
                && now.samples().len() > 0
            {
                return usage(format!(
                    "the two profiles have no {key} in common; leave it out of --by"
                ));
            }
        }

        let owners = owners::matched(now, baseline, now.info().default_column, &keys);
        let mut subjects = BTreeMap::<_, Subject>::new();
        for (at, owner) in owners.into_iter().enumerate() {
            let wanted = self
                .owner
                .iter()
                .filter(|it| owners::is_named(&owner.name, it));
            let judged: Vec<_> = match self.owner.is_empty() {
                true => vec![by_owner.then(|| owner.name.clone())],
                false => wanted.cloned().map(Some).collect(),
            };
            for name in judged {
                // Two scripts may each have a function of this name.
                let apart = (by_owner && self.owner.is_empty()).then_some(at);
                let subject = subjects
                    .entry((owner.labels.clone(), name.clone(), apart))
                    .or_default();
                subject.labels = names.iter().cloned().zip(owner.labels.clone()).collect();
                subject.owner = name;
                subject.amounts.now += owner.amounts.now;
                subject.amounts.baseline += owner.amounts.baseline;
                subject.owners.push(owner.clone());
            }
        }
        let mut subjects: Vec<_> = subjects.into_values().collect();
        for name in &self.owner {
            if !subjects.iter().any(|it| it.owner.as_ref() == Some(name)) {
                subjects.push(Subject {
                    owner: Some(name.clone()),
                    ..Subject::default()
                });
            }
        }
        if subjects.is_empty() {
            subjects.push(Subject::default());
        }
        Ok(subjects)
    }
}
