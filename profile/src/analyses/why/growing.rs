//! Finds the owners that grow.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use super::details::EVIDENCE;
use super::outside::{self, Outside};
use super::suspect::{Context, Found};
use super::trend::{self, Doubt, Rise, Series};
use crate::analyses::owner::Owners;
use crate::analyses::owner::calls::Call;
use crate::analyses::top::{Key, Members};
use crate::model::{Column, Counts, Estimate, Profile, Site};

/// How many points a curve has.
pub(super) const POINTS: usize = 24;
/// A label is named if it has this much of an owner's growth.
const MOSTLY: f64 = 0.7;

/// An owner whose live bytes keep rising.
#[derive(Clone, Debug)]
pub struct Growing {
    /// The owner's name.
    pub owner: String,
    /// What the owner calls to get most of that memory.
    pub via: Option<String>,
    /// The source file of that call.
    pub file: Option<String>,
    /// The line in that file.
    pub line: Option<u32>,
    /// The labels that most of the growth has, and other memory does not.
    pub labels: Vec<(String, String)>,
    /// The rate.
    pub bytes_per_second: Estimate,
    /// When the growth began.
    pub since: SystemTime,
    /// How long ago that was.
    pub seconds: f64,
    /// If it comes in steps, as when a table doubles: the seconds within which the next is due.
    pub next_step: Option<f64>,
    /// The owner's bytes at even times, from the start of sampling to the present. With no timeline,
    /// these are only the bytes that have survived.
    pub curve: Vec<f64>,
}

impl Growing {
    /// The bytes that it has added.
    pub fn grown(&self) -> f64 {
        self.bytes_per_second.value * self.seconds
    }
}

/// Something that has risen, and of which it is too early to tell.
#[derive(Clone, Debug)]
pub struct Undecided {
    /// An owner's name, or `None` for RSS.
    pub owner: Option<String>,
    /// The rise.
    pub doubt: Doubt,
}

/// Why a process that shows no growth may have some.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Blind {
    /// The profile has only ages.
    NoTimeline,
    /// A process runs that is not in the profile.
    Unseen,
    /// The process is too young, by so many seconds.
    Young(f64),
    /// No thread has noted RSS for long enough.
    NoRss,
}

/// All that is known of a process's growth.
#[derive(Clone, Debug)]
pub struct Growth {
    /// The fastest first.
    pub owners: Vec<Growing>,
    /// Growth of RSS that those do not explain.
    pub outside: Option<Outside>,
    /// The largest first.
    pub undecided: Vec<Undecided>,
    /// What could have been missed.
    pub blind: Option<Blind>,
}

struct Finder<'a> {
    context: Context<'a>,
    owners: Owners<'a>,
    /// The labels that all live samples have.
    common: Vec<&'a (String, String)>,
    now: SystemTime,
}

fn rate(found: &[Found]) -> Option<Estimate> {
    let rates = found.iter().map(|it| it.rise.bytes_per_second);
    rates.reduce(|a, b| a + b)
}

fn grown(found: &[Found]) -> f64 {
    found.iter().map(Found::grown).sum()
}

impl<'a> Finder<'a> {
    fn labels(&self, site: &Site) -> impl Iterator<Item = &'a (String, String)> + use<'a> {
        let labels = &self.context.profile.labels[site.labels as usize];
        labels.iter().filter(|label| label.0 != EVIDENCE)
    }

    /// Splits an owner's stacks, unless they all have the same key.
    fn split<K: Ord>(&self, members: &Members, key: impl Fn(&Site) -> K) -> Vec<Members> {
        let (profile, mut parts) = (self.context.profile, BTreeMap::<_, Members>::new());
        for &at in &members.records {
            let site = &profile.records[at as usize].site;
            parts.entry(key(site)).or_default().records.push(at);
        }
        for &at in &members.rows {
            let site = &profile.timeline.sites[at as usize];
            parts.entry(key(site)).or_default().rows.push(at);
        }
        let is_split = parts.len() > 1;
        parts.into_values().filter(|_| is_split).collect()
    }

    /// Whether a table that waits for its next step has had company, which has stopped coming: the
    /// objects that it points to.
    fn has_filled(&self, rise: Rise, call: &Members, owner: &Series) -> bool {
        let (context, call) = (&self.context, self.context.series(&call.rows));
        let rest = |from, to| owner.change(from, to) - call.change(from, to);
        let late = context.uptime - 0.25 * (context.uptime - rise.start);
        let early = rest(rise.start, late);
        rise.next_step.is_some()
            && early >= context.least()
            && rest(late, context.uptime) < early / 30.0
    }

    /// The height that two of these parts have reached before they went for good, as workers do that
    /// are replaced. One that rises as they did is no news.
    fn second_highest_gone(&self, parts: &[Members]) -> f64 {
        let all = parts.iter().map(|part| self.context.series(&part.rows));
        let gone = all.filter(|series| series.at(series.now()) == 0.0);
        let height = |series: Series| {
            let started = series.points().filter(|it| it.0 > 0.1 * series.now());
            started.map(|it| it.1).fold(0.0, f64::max)
        };
        let mut heights: Vec<_> = gone.map(height).collect();
        heights.sort_by(|a, b| b.total_cmp(a));
        heights.get(1).copied().unwrap_or(0.0)
    }

    /// What grows of one owner.
    fn judge(&self, owner: &Members) -> Result<Vec<Found>, Option<Doubt>> {
        let (context, series) = (&self.context, self.context.series(&owner.rows));
        let each = |parts: Vec<Members>, most: f64| -> Vec<Found> {
            let gone = self.second_highest_gone(&parts);
            let is_worth_it = |part: &&Members| {
                context.is_notable(part) && context.series(&part.rows).at(context.uptime) < most
            };
            let judge = |part| {
                let found = context.judge(part).ok()?;
                let is_news = found.grown() > 2.0 * gone;
                (is_news && !self.has_filled(found.rise, part, &series)).then_some(found)
            };
            parts.iter().filter(is_worth_it).filter_map(judge).collect()
        };
        // One of a function's calls may leak while another feeds a cache.
        let calls = self.split(owner, |site| self.owners.of(site.stack).map(|it| it.frame));
        let mut found = each(calls, f64::INFINITY);
        let (whole, doubt) = match context.judge(owner) {
            Ok(whole) => (vec![whole], None),
            Err(doubt) => (Vec::new(), doubt),
        };
        if context.profile.timeline.is_empty() {
            found = if found.is_empty() { whole } else { found };
        } else {
            // So may one caller, process or tenant. What is most of the owner has been judged with it.
            let most = MOSTLY * series.at(context.uptime);
            let sets = self.split(owner, |site| self.labels(site).collect::<Vec<_>>());
            let stacks = self.split(owner, |site| site.stack);
            for other in [whole, each(sets, most), each(stacks, most)] {
                if grown(&other) > 1.2 * grown(&found) {
                    found = other;
                }
            }
        }
        if found.is_empty() {
            Err(doubt)
        } else {
            Ok(found)
        }
    }

    fn telling_labels(&self, sites: &[(Site, f64)]) -> Vec<(String, String)> {
        let mut sums = BTreeMap::<_, f64>::new();
        for (site, bytes) in sites {
            (self.labels(site)).for_each(|label| *sums.entry(label).or_default() += bytes);
        }
        let total: f64 = sites.iter().map(|site| site.1).sum();
        sums.retain(|label, bytes| *bytes >= MOSTLY * total && !self.common.contains(label));
        sums.into_keys().cloned().collect()
    }

    fn growing(&self, owner: String, members: &Members, found: Vec<Found>) -> Option<Growing> {
        let (context, bytes_per_second) = (&self.context, rate(&found)?);
        let seconds = (grown(&found) / bytes_per_second.value).clamp(0.0, context.uptime);
        let next_step = (found.iter()).try_fold(f64::MAX, |soonest, it| {
            Some(soonest.min(it.rise.next_step?))
        });
        let sites: Vec<_> = found.into_iter().flat_map(|it| it.sites).collect();
        let counts = |&(site, bytes): &(Site, f64)| {
            (
                site,
                Counts::inuse(Estimate::default(), Estimate::exact(bytes), 0),
            )
        };
        let Call { via, file, line } =
            (self.owners).largest_call(sites.iter().map(counts), Column::InuseSpace, 1.0);
        let timeline = &context.profile.timeline;
        Some(Growing {
            owner,
            via: via.map(Into::into),
            file: file.map(Into::into),
            line,
            labels: self.telling_labels(&sites),
            bytes_per_second,
            since: self
                .now
                .checked_sub(Duration::try_from_secs_f64(seconds).ok()?)?,
            seconds,
            next_step,
            curve: match timeline.is_empty() {
                true => (context.detailed.ages(&members.records)).curve(context.uptime, POINTS),
                false => (timeline.axis).curve(&timeline.sum(members.rows.iter().copied()), POINTS),
            },
        })
    }

    /// The owner that has most of RSS's steady growth. Its own few samples may not show a line.
    fn behind(&self, rss: Rise, owners: &[(String, Members)]) -> Option<Growing> {
        let rates = owners
            .iter()
            .map(|it| (it, self.context.rate_since(&it.1, rss.start)));
        let ((owner, members), rate) = rates.max_by(|a, b| a.1.value.total_cmp(&b.1.value))?;
        let rise = Rise {
            bytes_per_second: rate,
            ..rss
        };
        let is_behind = rate.value >= 0.4 * rss.bytes_per_second.value
            && rate.value >= 2.0 * rate.standard_error()
            && self.context.keeps_rising(members, rss);
        let found = is_behind.then(|| self.context.found(members, rise))?;
        self.growing(owner.clone(), members, vec![found])
    }
}

fn common_labels<'a>(context: &Context<'a>) -> Vec<&'a (String, String)> {
    let (profile, mut uses, mut live) = (context.profile, BTreeMap::new(), 0);
    let records = profile.records.iter().zip(0..);
    for (record, _) in records.filter(|it| context.detailed.is_live(it.1)) {
        live += 1;
        for label in &profile.labels[record.site.labels as usize] {
            *uses.entry(label).or_insert(0) += 1;
        }
    }
    uses.retain(|_, uses| *uses == live);
    uses.into_keys().collect()
}

fn blind(context: &Context) -> Option<Blind> {
    let (timeline, rss) = (&context.profile.timeline, &context.anonymous);
    let enough = 2.0 * trend::shortest(context.uptime);
    let noted = rss.times.first().map_or(0.0, |first| rss.now() - first);
    match () {
        _ if timeline.is_empty() => Some(Blind::NoTimeline),
        _ if timeline.axis.has_unseen => Some(Blind::Unseen),
        _ if context.uptime < enough => Some(Blind::Young(enough - context.uptime)),
        _ => (noted < enough / 2.0).then_some(Blind::NoRss),
    }
}

/// `None` if the profile does not say when it was taken.
pub(super) fn find(profile: &Profile) -> Option<Growth> {
    let (context, owners) = (Context::new(profile)?, Owners::new(profile));
    let finder = Finder {
        common: common_labels(&context),
        now: profile.info.time?,
        context,
        owners,
    };
    let groups = profile.all_groups(Column::InuseSpace, &[Key::Owner], Some(&finder.owners));
    // The sum of the stacks that were left out has no owner, and no one history.
    let named = |(row, members): (crate::Row, _)| Some((row.keys.into_iter().next()??, members));
    let groups: Vec<_> = groups.into_iter().filter_map(named).collect();

    let (mut owners, mut undecided) = (Vec::new(), Vec::new());
    for (owner, members) in groups.iter().filter(|it| finder.context.is_notable(&it.1)) {
        match finder.judge(members) {
            Ok(found) => owners.extend(finder.growing(owner.clone(), members, found)),
            Err(doubt) => undecided.extend(doubt.map(|doubt| Undecided {
                owner: Some(owner.clone()),
                doubt,
            })),
        }
    }
    let rss = outside::trend(&finder.context.anonymous);
    if owners.is_empty() {
        owners.extend(rss.rise().and_then(|rss| finder.behind(rss, &groups)));
        undecided.retain(|it| {
            owners
                .iter()
                .all(|found| it.owner.as_ref() != Some(&found.owner))
        });
    }
    owners.sort_by(|a, b| (b.bytes_per_second.value).total_cmp(&a.bytes_per_second.value));
    undecided.sort_by(|a, b| b.doubt.bytes.total_cmp(&a.doubt.bytes));
    let outside = outside::find(&finder.context, rss, &owners);
    if owners.is_empty() && undecided.is_empty() && outside.is_none() {
        let files = outside::trend(&finder.context.noted(&profile.timeline.axis.files));
        let doubt = rss.doubt().or(files.doubt());
        undecided.extend(doubt.map(|doubt| Undecided { owner: None, doubt }));
    }
    let blind = blind(&finder.context);
    // In a process that has just started, everything has.
    undecided.retain(|_| !matches!(blind, Some(Blind::Young(_))));
    Some(Growth {
        owners,
        outside,
        undecided,
        blind,
    })
}
