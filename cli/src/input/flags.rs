//! Flags for the parameters that `jeheap` shares with a node's URLs.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};
use jemalloc_profile::View;
use jemalloc_profile::internal::query::{PARAMETERS, Parameter, Query, Stage};
use jemalloc_profile::internal::views::ViewSpec;

use crate::failure::{Failure, Result, usage};

/// The flags as given. Which of them make sense depends on the view, so they are applied later.
/// Without `NODES`, those that say what to ask nodes for are left out.
#[derive(Default)]
pub struct QueryFlags<const NODES: bool> {
    pub view: Option<&'static ViewSpec>,
    given: Vec<(&'static Parameter, String)>,
}

/// The pipeline's test for memory. `jeheap` has made its own, as it loaded the profile.
pub fn no_preflight(_bytes: usize) -> bool {
    true
}

fn flag(parameter: &Parameter) -> String {
    parameter.name.replace('_', "-")
}

fn with_flags(nodes: bool) -> impl Iterator<Item = &'static Parameter> {
    (PARAMETERS.iter()).filter(move |parameter| match parameter.stage {
        Stage::Encode => false,
        Stage::Take => nodes,
        _ => true,
    })
}

fn argument(parameter: &'static Parameter) -> Arg {
    let heading = match parameter.stage {
        Stage::Take => "Nodes",
        Stage::Name => "Names",
        Stage::Filter => "Filters",
        Stage::Shape | Stage::Encode => "Output",
    };
    let check =
        |text: &str| (parameter.set)(&mut View::Heap.into(), text).map(|()| text.to_owned());
    let argument = Arg::new(parameter.name).long(flag(parameter));
    let argument = argument.help(parameter.help).help_heading(heading);
    let argument = match parameter.value {
        None => argument
            .action(ArgAction::Set)
            .num_args(0)
            .default_missing_value("1"),
        Some(value) => argument.value_name(value),
    };
    let argument = argument.value_parser(check);
    match parameter.name {
        _ if parameter.repeats => argument.action(ArgAction::Append),
        "column" => argument.short('c'),
        _ => argument,
    }
}

impl<const NODES: bool> Args for QueryFlags<NODES> {
    fn augment_args(command: Command) -> Command {
        let views: Vec<_> = match NODES {
            true => ViewSpec::stateless().collect(),
            false => ViewSpec::of_whole_runs().collect(),
        };
        let views = PossibleValuesParser::new(views.iter().map(|spec| spec.name));
        let view = Arg::new("view").long("view").value_name("VIEW");
        let view = match NODES {
            true => (view.help("Which profile to ask for [default: heap]")).help_heading("Nodes"),
            false => (view.help_heading(None)).help(
                "Which profile to print and save; heap and leaks show what was never freed [default: peak]",
            ),
        };
        let view = view.value_parser(views.map(|name| ViewSpec::named(&name)));
        command.arg(view).args(with_flags(NODES).map(argument))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<const NODES: bool> FromArgMatches for QueryFlags<NODES> {
    fn from_arg_matches(matches: &ArgMatches) -> clap::error::Result<Self> {
        let values = |parameter: &'static Parameter| {
            let values = matches.get_many::<String>(parameter.name).into_iter();
            values.flatten().map(move |text| (parameter, text.clone()))
        };
        Ok(Self {
            view: matches.get_one("view").copied().flatten(),
            given: with_flags(NODES).flat_map(values).collect(),
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> clap::error::Result<()> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}

impl<const NODES: bool> QueryFlags<NODES> {
    /// The names of the flags that were given.
    fn given(&self) -> impl Iterator<Item = &'static str> {
        let view = self.view.map(|_| "view");
        self.given
            .iter()
            .map(|(parameter, _)| parameter.name)
            .chain(view)
    }

    pub fn has(&self, name: &str) -> bool {
        self.given().any(|given| given == name)
    }

    /// Fails for `reason` if a flag chooses or shapes a profile.
    pub fn refuse_out_of_place(&self, reason: &str) -> Result<()> {
        match self.given().find(|flag| is_out_of_place(flag)) {
            Some(flag) => usage(format!("{reason}; leave out --{}", flag.replace('_', "-"))),
            None => Ok(()),
        }
    }

    /// `own_window` is for `diff`, which waits by itself, so that any view can have `--seconds`.
    pub fn query(&self, own_window: bool) -> Result<Query> {
        let mut query = self.view.map_or(View::Heap.into(), Query::new);
        for (parameter, text) in &self.given {
            if !((parameter.applies)(query.spec) || own_window && parameter.name == "seconds") {
                let views = ViewSpec::stateless().filter(|spec| (parameter.applies)(spec));
                let views: Vec<_> = views.map(|spec| spec.name).collect();
                let (flag, views) = (flag(parameter), views.join(" or "));
                return usage(format!("--{flag} needs --view {views}"));
            }
            (parameter.set)(&mut query, text).map_err(Failure::Usage)?;
        }
        Ok(query)
    }
}

/// Whether a flag chooses or shapes a profile. `why` and `view` take their own, whole.
fn is_out_of_place(flag: &str) -> bool {
    let mut parameters = PARAMETERS.iter().filter(|parameter| parameter.name == flag);
    flag == "view" || parameters.any(|it| !matches!(it.stage, Stage::Name | Stage::Filter))
}

pub fn hide_if_out_of_place(flag: Arg) -> Arg {
    let is_hidden = flag.is_hide_set() || is_out_of_place(flag.get_id().as_str());
    flag.hide(is_hidden)
}
