//! The command line.

mod serve;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Args, CommandFactory, Parser, Subcommand};
use weirlock::{Builder, Mode, Part, Period, Shield};
use weirlock_core::text::Mistake;
use weirlock_core::time::parse_duration;

pub(crate) use self::serve::{FrontProxy, Serve, Show, Tls};

pub(crate) const DEFAULT_POLICY: &str = "weirlock.toml";
const LOGS: &str = "Common, combined or JSON logs, or those of a proxy or CDN, plain or gzipped, or - for standard input";
const SUBJECT: &str = "An address, a range, user:ID, key:DIGEST, bot:NAME, group:KIND/NAME, by:VALUES, id:TEXT, pass:ID, account:NAME or global";
const NOTES: &str = "\
A subject is whoever is counted, such as the address 203.0.113.7 or the caller user:42.
Run the commands in your app's folder, or give them its --policy, so that they find its store.
To see a command's options, add --help, as in: weirlock ban --help

Exit status: 0 done, 1 failed, 2 wrong usage or an invalid policy.";

/// Rate limits and bot defence for HTTP APIs, exact across workers and hosts.
#[derive(Debug, Parser)]
#[command(name = "weirlock", bin_name = "weirlock", version)]
#[command(after_help = NOTES)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    pub(crate) command: Command,
    #[command(flatten)]
    pub(crate) target: Target,
    /// Print JSON
    #[arg(long, global = true, display_order = 13)]
    pub(crate) json: bool,
}

#[derive(Debug, Clone, Args)]
pub(crate) struct Target {
    /// The policy file, or its URL [default: weirlock.toml, if there is one]
    #[arg(long, global = true, value_name = "FILE", display_order = 10)]
    pub(crate) policy: Option<PathBuf>,
    /// The store, in place of the policy's or WEIRLOCK_STORE
    #[arg(long, global = true, value_name = "URL", display_order = 11)]
    pub(crate) store: Option<String>,
    /// The app's name in the store, in place of the policy's
    #[arg(long, global = true, display_order = 12)]
    pub(crate) name: Option<String>,
    /// The ledger, in place of the policy's
    #[arg(long, global = true, value_name = "URL", display_order = 12)]
    pub(crate) ledger: Option<String>,
}

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Write a commented policy file
    Init {
        /// Where to write it [default: weirlock.toml]
        #[arg(conflicts_with = "policy")]
        file: Option<PathBuf>,
    },
    /// Validate a policy file, without touching its store
    Check {
        /// The file [default: weirlock.toml]
        #[arg(conflicts_with = "policy")]
        file: Option<PathBuf>,
    },
    #[command(flatten)]
    OnCall(OnCall),
    /// Show what the policy would have done to the traffic in access logs
    #[command(
        after_help = "Example: weirlock replay access.log --policy new.toml --against old.toml"
    )]
    Replay(Replay),
    /// Print a commented policy that fits the traffic in access logs
    #[command(after_help = "Example: weirlock suggest access.log > weirlock.toml")]
    Suggest {
        #[arg(value_name = "LOG", default_value = "-", help = LOGS)]
        logs: Vec<PathBuf>,
    },
    /// Protect any HTTP server, as a reverse proxy, a proxy's check endpoint or an API for meters
    #[command(
        after_help = "Example: weirlock serve --upstream http://127.0.0.1:8000 --limit 100/minute"
    )]
    Serve(Serve),
    /// Serve a live web page of the whole fleet: its traffic, refused clients and bans
    Dashboard(Show),
    /// List a FastAPI app's routes with the limits that apply
    #[command(after_help = "Example: weirlock routes main:app")]
    Routes {
        /// The app, as you would name it to uvicorn
        #[arg(value_name = "MODULE:APP")]
        app: String,
        /// APP is a function that returns the app
        #[arg(long)]
        factory: bool,
    },
    /// Print the policy's JSON Schema, for editors
    Schema,
    /// Print a shell's script for completing this command
    Completions { shell: clap_complete::Shell },
}

#[derive(Debug, Args)]
pub(crate) struct Replay {
    #[arg(value_name = "LOG", default_value = "-", help = LOGS)]
    pub(crate) logs: Vec<PathBuf>,
    /// Print a JSON object for each request, in place of a summary
    #[arg(long)]
    pub(crate) each: bool,
    /// Compare with this older policy, and show which clients are treated differently
    #[arg(long, value_name = "FILE")]
    pub(crate) against: Option<PathBuf>,
    /// The log's field that names the caller, such as user_id
    #[arg(long, value_name = "FIELD")]
    pub(crate) caller: Option<String>,
    /// The log's field that names the caller's tier
    #[arg(long, value_name = "FIELD", requires = "caller")]
    pub(crate) tier: Option<String>,
}

#[derive(Debug, Subcommand)]
pub(crate) enum OnCall {
    /// Explain a subject's limits, risk, strikes and bans, and what would stop it, charging nothing
    #[command(after_help = "Example: weirlock why user:42")]
    Why {
        #[arg(help = SUBJECT)]
        subject: String,
        #[arg(hide = true)]
        address: Option<String>,
    },
    /// Let a refused subject back in. This doesn't refill a quota of a day or more
    #[command(after_help = "Example: weirlock unblock 203.0.113.7")]
    Unblock {
        #[arg(help = SUBJECT)]
        subject: String,
        /// The second word of a refusal page's reference, where that isn't in quotes.
        #[arg(hide = true)]
        address: Option<String>,
    },
    /// Ban a subject, or everyone in a block list
    #[command(after_help = "Example: weirlock ban 203.0.113.0/24 --for 1d --reason scraping")]
    Ban {
        #[arg(help = SUBJECT, required_unless_present = "from")]
        subject: Option<String>,
        /// A file with a subject on each line, or - for standard input
        #[arg(long, value_name = "FILE", conflicts_with = "subject")]
        from: Option<PathBuf>,
        /// For how long, such as 1h [default: no end]
        #[arg(long = "for", value_name = "TIME", value_parser = duration)]
        duration: Option<Duration>,
        /// A note for whoever looks next at this ban
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
        /// Confirm a ban on a range wider than an IPv4 /8 or an IPv6 /16, or one that shortens a ban without end
        #[arg(long)]
        yes: bool,
    },
    /// Lift a subject's ban, and forget its strikes and risk
    #[command(after_help = "Example: weirlock unban 203.0.113.0/24")]
    Unban {
        #[arg(help = SUBJECT, required_unless_present = "from")]
        subject: Option<String>,
        /// A block list, or - for standard input
        #[arg(long, value_name = "FILE", conflicts_with = "subject")]
        from: Option<PathBuf>,
    },
    /// Exempt a subject from limits and bans for a while
    #[command(after_help = "Example: weirlock allow user:42 --for 2h")]
    Allow {
        #[arg(help = SUBJECT)]
        subject: String,
        /// For how long, such as 2h
        #[arg(long = "for", value_name = "TIME", value_parser = duration)]
        duration: Duration,
        /// Confirm an allowance for a range wider than an IPv4 /8 or an IPv6 /16
        #[arg(long)]
        yes: bool,
    },
    /// End a subject's allowance, which the command allow gave it
    Disallow {
        #[arg(help = SUBJECT)]
        subject: String,
    },
    /// List the subjects that the command allow has exempted
    Allowances,
    /// Give a subject its full quota again
    #[command(after_help = "Example: weirlock reset user:42")]
    Reset {
        #[arg(help = SUBJECT)]
        subject: String,
    },
    /// Change a rule's limit for one subject, a tier or everyone, or change it back
    #[command(after_help = "Example: weirlock limit user:42 site 9000/minute --for 30d")]
    Limit {
        #[arg(help = format!("{SUBJECT}. Or tier:NAME or everyone, for each of those clients"), required_unless_present = "from")]
        subject: Option<String>,
        /// The rule's name
        #[arg(required_unless_present = "from")]
        rule: Option<String>,
        /// The new limit, such as 9000/month. Without an algorithm, it uses the rule's
        #[arg(required_unless_present_any = ["from", "clear"])]
        limit: Option<String>,
        /// For how long, such as 30d [default: no end]
        #[arg(long = "for", value_name = "TIME", value_parser = duration)]
        duration: Option<Duration>,
        /// Go back to the usual limit
        #[arg(long, conflicts_with_all = ["limit", "duration", "from"])]
        clear: bool,
        /// A file with SUBJECT,RULE,LIMIT on each line, or - for standard input
        #[arg(long, value_name = "FILE", conflicts_with = "subject")]
        from: Option<PathBuf>,
    },
    /// Switch a rule to shadow mode or enforce it, or list the rules that are switched
    #[command(after_help = "Example: weirlock mode search shadow --for 1h")]
    Mode {
        /// The rule's name
        #[arg(requires = "change")]
        rule: Option<String>,
        /// shadow or enforce
        #[arg(group = "change")]
        mode: Option<Mode>,
        /// For how long, such as 1h [default: no end]
        #[arg(long = "for", value_name = "TIME", value_parser = duration, requires = "mode")]
        duration: Option<Duration>,
        /// Go back to the policy's mode
        #[arg(long, group = "change", requires = "rule")]
        clear: bool,
    },
    /// List who has changed what, the newest first
    Audit {
        /// Only the changes for this subject
        subject: Option<String>,
    },
    /// Take back a change that the command audit lists
    Undo {
        /// The change's number
        id: u64,
    },
    /// Give a customer credits, which are used when its quota is used up
    #[command(after_help = "Example: weirlock grant group:org/acme tokens 5000000 --id payment-77")]
    Grant {
        /// A caller or a group, such as user:42 or group:org/acme
        subject: String,
        /// The rule's name
        rule: String,
        /// How many credits
        #[arg(value_parser = amount)]
        amount: u64,
        /// The same id counts only once, so the command is safe to repeat
        #[arg(long)]
        id: String,
        /// For how long, such as 30d [default: no end]
        #[arg(long = "for", value_name = "TIME", value_parser = duration)]
        duration: Option<Duration>,
    },
    /// Print what each customer has used in a billing period
    #[command(
        after_help = "Example: weirlock usage tokens --period previous --by label.model --csv"
    )]
    Usage(Usage),
    /// List the limits that the command limit has set
    Overrides,
    /// List the bans in force
    Bans,
    /// Check that the store can be reached and is set up well
    Doctor,
}

#[derive(Debug, Args)]
pub(crate) struct Usage {
    /// The rule's name
    pub(crate) rule: String,
    /// Each customer's current billing period, or the previous one
    #[arg(long, default_value = "current")]
    pub(crate) period: Period,
    /// Only this customer, such as group:org/acme
    #[arg(long)]
    pub(crate) subject: Option<String>,
    /// Split each row by caller, day or a label, such as label.model
    #[arg(long, value_name = "PART")]
    pub(crate) by: Option<Part>,
    /// Print CSV
    #[arg(long)]
    pub(crate) csv: bool,
}

fn amount(text: &str) -> Result<u64, &'static str> {
    text.replace('_', "").parse().map_err(|_| "give a whole number, like 5000000 or 5_000_000")
}

pub(crate) fn duration(text: &str) -> Result<Duration, Mistake> {
    parse_duration(text).map(Duration::from_millis)
}

pub(crate) fn completions(shell: clap_complete::Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "weirlock", &mut script);
    String::from_utf8_lossy(&script).into()
}

impl Arguments {
    /// The flags that every command takes, and that were given in vain to this one.
    pub(crate) fn idle_flags(&self) -> impl Iterator<Item = &'static str> {
        let Target { policy, store, name, ledger } = &self.target;
        let given = [
            ("--ledger", ledger.is_some()),
            ("--store", store.is_some()),
            ("--name", name.is_some()),
            ("--policy", policy.is_some()),
        ];
        let idle = match self.command {
            Command::Routes { .. }
            | Command::Suggest { .. }
            | Command::Schema
            | Command::Completions { .. } => 4,
            Command::Init { .. } | Command::Replay(_) => 3,
            _ => 0,
        };
        given.into_iter().take(idle).filter_map(|(flag, is_given)| is_given.then_some(flag))
    }
}

impl Target {
    pub(crate) fn policy_file(&self) -> Option<&Path> {
        self.policy.as_deref().or(Some(Path::new(DEFAULT_POLICY)).filter(|path| path.exists()))
    }

    pub(crate) fn builder(&self) -> Builder {
        let mut builder = Shield::builder();
        if let Some(path) = self.policy_file() {
            builder = builder.policy_file(path);
        }
        if let Some(url) = &self.store {
            builder = builder.store(url);
        }
        if let Some(url) = &self.ledger {
            builder = builder.ledger(url);
        }
        if let Some(name) = &self.name {
            builder = builder.name(name);
        }
        builder
    }
}

/// Whether a server's URL stands anywhere but after its option, where an error would repeat it,
/// password and all.
pub(crate) fn has_stray_url(words: &[OsString]) -> bool {
    words.windows(2).any(|pair| {
        let word = pair[1].to_string_lossy().to_ascii_lowercase();
        let (option, value) = match word.split_once('=') {
            Some((option, value)) if option.starts_with("--") => (option.into(), value),
            _ => (pair[0].to_string_lossy(), word.as_str()),
        };
        let scheme = value.split_once("://").map_or("", |(scheme, _)| scheme);
        let is_redis = ["redis", "valkey"].iter().any(|name| scheme.starts_with(name));
        let is_stray = is_redis && option != "--store"
            || scheme.starts_with("postgres") && option != "--ledger";
        is_stray && !scheme.contains(' ')
    })
}
