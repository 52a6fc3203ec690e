//! Evaluation: hands a program to the `cel` crate, and answers its calls.

mod bridge;
mod lower;
mod meter;
mod site;

use std::{
    collections::BTreeMap,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc, LazyLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use cel::{
    Context, Env, ExecutionError, FunctionContext, IdedExpr,
    common::{types::CelInt, value::CowVal},
};
use parking_lot::Mutex;

pub(crate) use self::meter::Meter;
pub use self::meter::{Budget, Error};
use self::site::Site;
use crate::{PANICKED, Value, library::no_overload};

pub(crate) const VARIABLES: &str = "variables";
const STEPS_PER_RUN: u64 = 64;
/// How many variables may wait for each other.
const MAX_WAITING: usize = 250;
/// What one level of the evaluator takes, with room to spare.
const STACK_PER_LEVEL: usize = if cfg!(debug_assertions) { 128 << 10 } else { 16 << 10 };
/// For the functions at the leaves.
const STACK_RESERVE: usize = 512 << 10;

/// The evaluator is given no function of its own.
static BARE: LazyLock<Arc<Env>> = LazyLock::new(Arc::default);

type Callback =
    Box<dyn for<'a, 'b> Fn(&mut FunctionContext<'a, 'b>) -> Result<CowVal<'a, 'b>, ExecutionError> + Send + Sync>;

/// An expression that is ready to run.
#[derive(Clone)]
pub struct Program(Arc<Code>);

struct Code {
    expression: IdedExpr,
    depth: usize,
    sites: Box<[Site]>,
    variables: Box<[&'static str]>,
}

/// The fields of `variables`: each one's program, or why it has none.
pub type Variables = BTreeMap<String, Result<Program, String>>;

/// The values of an environment's variables. One that is left out is `null`.
#[derive(Clone)]
pub struct Bindings(Arc<Bound>);

struct Bound {
    values: Vec<(&'static str, Value)>,
    variables: Option<Arc<Variables>>,
    evaluated: Mutex<BTreeMap<String, Result<Value, Error>>>,
    waiting: AtomicUsize,
}

struct State {
    meter: Meter,
    /// The earliest error that logic has not outweighed, with its site. The evaluator would report the latest.
    first_error: Option<(usize, Error)>,
    /// The limit that ended the evaluation.
    cutoff: Option<Error>,
    /// The memory in use when each loop began, by the site of its range.
    marks: BTreeMap<usize, u64>,
}

impl Program {
    pub fn uses(&self, variable: &str) -> bool {
        self.0.variables.contains(&variable)
    }

    pub fn run(&self, bindings: &Bindings, budget: &mut Budget) -> Result<Value, Error> {
        self.measure(bindings, budget).map(|(value, _)| value)
    }

    /// Also gives the bytes that the value may hold.
    fn measure(&self, bindings: &Bindings, budget: &mut Budget) -> Result<(Value, u64), Error> {
        let mut meter = Meter::new(*budget);
        meter.work(STEPS_PER_RUN)?;
        let state = State { meter, first_error: None, cutoff: None, marks: BTreeMap::new() };
        let state = Arc::new(Mutex::new(state));
        let (code, shared, bindings) = (self.0.clone(), state.clone(), bindings.clone());
        let callback: Callback = Box::new(move |call| {
            let (state, site) = (&mut *shared.lock(), call.args[0].downcast_ref::<CelInt>());
            let site = site.map_or(0, |site| **site as usize);
            let given = call.args[1..].iter().map(|argument| bridge::from_evaluator(argument.as_ref())).collect();
            match code.sites[site].run(site, &bindings, state, given) {
                Ok(value) => Ok(bridge::to_evaluator(value)),
                Err(Error::Failed(problem)) => {
                    state.first_error.get_or_insert_with(|| (site, Error::Failed(problem.clone())));
                    Err(ExecutionError::InternalError(problem))
                }
                Err(limit) => {
                    state.cutoff = Some(limit);
                    Err(ExecutionError::Interrupted)
                }
            }
        });
        let evaluate = || {
            let mut context = Context::with_env(BARE.clone());
            context.add_function(lower::CALLBACK, callback).map_err(|error| error.to_string())?;
            match cel::Value::resolve_val(&self.0.expression, &context) {
                Ok(value) => Ok(bridge::from_evaluator(value.as_ref())),
                Err(ExecutionError::InternalError(problem)) => Err(Error::Failed(problem)),
                Err(_) => Err(no_overload()),
            }
        };
        let stack = STACK_RESERVE + self.0.depth * STACK_PER_LEVEL;
        let outcome = stacker::maybe_grow(stack, stack, || catch_unwind(AssertUnwindSafe(evaluate)));
        let state = &mut *state.lock();
        *budget = state.meter.budget;
        match (state.cutoff.take(), outcome.unwrap_or_else(|_| Err(PANICKED.into()))) {
            (Some(limit), _) => Err(limit),
            (None, Ok(value)) => Ok((value, state.meter.bytes)),
            (None, Err(last)) => Err(state.first_error.take().map_or(last, |(_, first)| first)),
        }
    }
}

impl Bindings {
    pub fn new(values: Vec<(&'static str, Value)>, variables: Option<Arc<Variables>>) -> Self {
        Self(Arc::new(Bound { values, variables, evaluated: Mutex::default(), waiting: AtomicUsize::new(0) }))
    }

    fn get(&self, name: &str) -> Value {
        match self.0.values.iter().find(|(own, _)| *own == name) {
            Some((_, value)) => value.clone(),
            None if name == VARIABLES => Value::Variables,
            None => Value::Null,
        }
    }

    /// Evaluates a field of `variables` once, with a cost limit of its own.
    fn variable(&self, name: &str, meter: &mut Meter) -> Result<Option<Value>, Error> {
        let Bound { variables, evaluated, waiting, .. } = &*self.0;
        let Some(program) = variables.as_ref().and_then(|variables| variables.get(name)) else { return Ok(None) };
        if let Some(known) = evaluated.lock().get(name) {
            return known.clone().map(Some);
        }
        let program =
            program.as_ref().map_err(|why| format!("composited variable {name:?} fails to compile: {why}"))?;
        if waiting.load(Relaxed) == MAX_WAITING {
            return Err(meter::limit(format_args!("variables may refer to each other {MAX_WAITING} levels deep")));
        }
        waiting.fetch_add(1, Relaxed);
        meter.budget.held += meter.bytes;
        let outcome = program.measure(self, &mut meter.budget);
        meter.budget.held -= meter.bytes;
        waiting.fetch_sub(1, Relaxed);
        let outcome = match outcome {
            Ok((value, bytes)) => {
                meter.budget.held += if value.depth() > 0 { bytes } else { value.bytes().min(bytes) };
                Ok(value)
            }
            Err(Error::Budget(which)) => Err(Error::Budget(which)),
            // The end names the cause, however many variables have passed it on.
            Err(error) if error.to_string().len() > 1000 => Err(Error::Failed(error.to_string())),
            Err(error) => Err(format!("composited variable {name:?} fails to evaluate: {error}").into()),
        };
        evaluated.lock().insert(name.to_owned(), outcome.clone());
        outcome.map(Some)
    }
}
