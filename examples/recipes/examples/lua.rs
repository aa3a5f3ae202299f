//! Finds the Lua function that leaks: `cargo run -p recipes --example lua`.

use std::cell::RefCell;
use std::rc::Rc;

use jemalloc_prof::{Frame, script};
use mlua::{Debug, DebugEvent, Function, HookTriggers, Lua, VmState};

#[global_allocator]
static ALLOC: jemalloc_prof::Jemalloc = jemalloc_prof::Jemalloc;

/// The script's calls that are under way, across all entries into the interpreter.
#[derive(Clone, Default)]
struct Calls(Rc<RefCell<Vec<Frame>>>);

impl Calls {
    /// Has the interpreter report its calls and returns.
    fn follow(lua: &Lua) -> mlua::Result<Self> {
        let calls = Self::default();
        let hook = calls.clone();
        let triggers = HookTriggers::new().on_calls().on_returns();
        lua.set_hook(triggers, move |_, debug| {
            hook.note(debug).map_err(mlua::Error::external)?;
            Ok(VmState::Continue)
        })?;
        Ok(calls)
    }

    fn note(&self, debug: &Debug) -> jemalloc_prof::Result<()> {
        let (frame, mut calls) = (frame_of(debug), self.0.borrow_mut());
        let ended = match debug.event() {
            // An error skips the returns of all that `pcall` has called. They end when it does.
            DebugEvent::Ret => {
                let above = calls.iter().rev().position(|&call| call == frame);
                above.map_or(0, |above| above + 1)
            }
            DebugEvent::TailCall => 1,
            _ => 0,
        };
        for _ in 0..ended {
            calls.pop();
            script::pop()?;
        }
        if debug.event() != DebugEvent::Ret {
            calls.push(frame);
            script::push(frame)?;
        }
        Ok(())
    }

    /// Every call into the interpreter goes through here, also one from a native callback.
    fn enter<R>(&self, interpreter: impl FnOnce() -> R) -> R {
        let depth = self.0.borrow().len();
        let result = script::enter(interpreter);
        self.0.borrow_mut().truncate(depth);
        result
    }
}

/// Lua knows no name for a function that is called by a tail call or from native code.
fn frame_of(debug: &Debug) -> Frame {
    let source = debug.source();
    let file = source.short_src.unwrap_or_default();
    let line = source.line_defined.unwrap_or(0) as u32;
    match debug.names().name {
        Some(name) => Frame::with_location(&name, &file, line),
        None => Frame::with_location(&format!("{file}:{line}"), &file, line),
    }
}

/// A native function that calls back into the script.
#[inline(never)]
fn for_each_player(calls: &Calls, visit: &Function) -> mlua::Result<()> {
    (1..=2).try_for_each(|player| calls.enter(|| visit.call(player)))
}

/// Runs a script. What it has kept lasts as long as the interpreter.
#[inline(never)]
fn run_script(file: &str, source: &str) -> mlua::Result<Lua> {
    let lua = Lua::new();
    let calls = Calls::follow(&lua)?;
    let callback = calls.clone();
    let each = lua.create_function(move |_, visit| for_each_player(&callback, &visit))?;
    lua.globals().set("each_player", each)?;
    calls.enter(|| lua.load(source).set_name(format!("@{file}")).exec())?;
    Ok(lua)
}

const GAME: &str = r#"history = {}
function remember(player)
  history[#history + 1] = string.rep("x", 16 << 20)
end
function draw()
  local scratch = string.rep("x", 16 << 20)
end
function tick()
  draw()
  each_player(function(player) remember(player) end)
end
tick()
collectgarbage()
"#;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let _lua = run_script("game.lua", GAME)?;
    for stack in recipes::large_stacks(&jemalloc_prof::profile()?) {
        println!("{}\n", stack.join("\n"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use jemalloc_prof::{Column, Profile};
    use recipes::{LARGE, large_stacks};

    use super::*;

    /// What a script has kept. Each test names its file differently, as they share the process.
    fn kept_by(file: &str, source: &str) -> Profile {
        let _lua = run_script(file, source).unwrap();
        assert_eq!(script::depth(), 0);
        let mut profile = jemalloc_prof::profile().unwrap();
        profile.focus(|name| name == format!("{file}:0"));
        profile
    }

    /// The one large stack: the script's frames, and the example's own two native functions.
    fn outline(profile: &Profile) -> String {
        let named: Vec<_> = profile
            .samples()
            .flat_map(|sample| sample.frames())
            .filter(|frame| frame.file.is_some())
            .map(|frame| frame.name())
            .collect();
        let mut stacks = large_stacks(profile);
        for stack in &mut stacks {
            // Their closures, which are further in, have their names too.
            let mut native =
                std::collections::HashSet::from(["lua::run_script", "lua::for_each_player"]);
            stack.retain(|name| native.remove(name.as_str()) || named.contains(&name.into()));
        }
        stacks.dedup();
        assert_eq!(stacks.len(), 1, "{stacks:?}");
        stacks[0].join(" ")
    }

    #[test]
    fn the_leaking_function_is_found_through_a_native_callback() {
        let mut profile = kept_by("game.lua", GAME);
        assert_eq!(
            outline(&profile),
            "lua::run_script game.lua:0 tick each_player lua::for_each_player game.lua:10 remember rep"
        );
        profile.focus(|name| name == "remember");
        let bytes = profile.total()[Column::InuseSpace].value / LARGE as f64;
        assert!((2.0..3.0).contains(&bytes), "{bytes}");
        let mut frames = profile.samples().flat_map(|sample| sample.frames());
        let leaker = frames.find(|frame| frame.name() == "remember").unwrap();
        assert_eq!((leaker.file, leaker.line), (Some("game.lua"), Some(2)));
    }

    const KEEP: &str = "function keep() kept = string.rep('x', 16 << 20) end\n";

    #[test]
    fn an_error_that_pcall_catches_leaves_no_frames() {
        let source = format!(
            "{KEEP}
            function fail(n) if n == 0 then error('no') end fail(n - 1) end
            function work()
              assert(not pcall(fail, 3))
              assert(not pcall(fail, 150))
              assert(pcall(function() pcall(fail, 1) end))
              assert(not pcall(each_player, function() fail(2) end))
              keep()
            end
            work()"
        );
        assert_eq!(
            outline(&kept_by("pcall.lua", &source)),
            "lua::run_script pcall.lua:0 work keep rep"
        );
    }

    #[test]
    fn a_tail_call_takes_its_callers_place() {
        let source = format!(
            "{KEEP}function spin(n, last) if n > 0 then return spin(n - 1, last) end last() end
            function work() spin(300, function() end) spin(300, keep) end
            work()"
        );
        assert_eq!(
            outline(&kept_by("tail.lua", &source)),
            "lua::run_script tail.lua:0 work tail.lua:2 last rep"
        );
    }

    #[test]
    fn an_uncaught_error_leaves_the_thread_as_it_was() {
        let failed = run_script("bad.lua", "function f() error('no') end f()");
        assert!(failed.unwrap_err().to_string().contains("bad.lua:1: no"));
        assert_eq!(format!("{:?}", jemalloc_prof::Context::current()), "[]");
    }
}
