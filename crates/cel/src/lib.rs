//! CEL as Kubernetes has it. No I/O.
//!
//! The `cel` crate parses an expression. [`Environment::compile`] checks it against the [`Shape`]s of its variables,
//! estimates its cost, and lowers it to a [`Program`]. That crate's evaluator runs the program's logic, scopes and
//! loops, and calls back for every function and operator, so that each is charged to a [`Budget`].
//!
//! This crate is internal to Coracle: its API may change in any release.

mod check;
mod estimate;
pub mod formats;
mod library;
mod parse;
mod run;
mod shape;
#[cfg(test)]
mod tests;
mod tree;
mod types;
mod value;

use std::{collections::BTreeMap, sync::Arc};

pub use library::{authorizer::Authorizer, pattern::Pattern};
pub use run::{Bindings, Budget, Error, Program, Variables};
pub use shape::{Identity, REQUEST_BYTES, Shape, is_reserved};
pub use types::Type;
pub use value::Value;

/// What an expression fails with if compiling or evaluating it has panicked.
pub const PANICKED: &str = "internal error in CEL";

/// The variables that expressions may use.
#[derive(Clone, Default)]
pub struct Environment {
    variables: BTreeMap<&'static str, Arc<Shape>>,
    offers_bind: bool,
}

pub struct Compiled {
    pub program: Program,
    pub ty: Type,
    /// The most that one evaluation may cost, by the shape of `self`. It is 0 where there is no `self`.
    pub estimate: u64,
}

#[derive(Debug)]
pub enum Refusal {
    /// What is wrong with its syntax or its types, and where.
    Unsound(String),
    /// The type that it has instead of a wanted one.
    Mistyped(Type),
    /// A constant in it cannot be made.
    Unbuildable(String),
}

impl Environment {
    /// Adds a variable. Its name may have dots.
    pub fn with(mut self, name: &'static str, shape: Arc<Shape>) -> Self {
        self.variables.insert(name, shape);
        self
    }

    pub fn without(mut self, name: &str) -> Self {
        self.variables.remove(name);
        self
    }

    /// Adds the macro `cel.bind`.
    pub fn with_bind(self) -> Self {
        Self { offers_bind: true, ..self }
    }

    /// Adds a field to `variables`, whose value a [`Variables`] gives.
    pub fn declare(&mut self, name: &str, ty: Type) {
        let field = Shape::of(ty.outline());
        // It may share the shape that is about to grow, which would then be copied.
        drop(ty);
        let variables = self.variables.entry(run::VARIABLES);
        let variables = variables.or_insert_with(|| Shape::record("kubernetes.variables", []));
        Arc::make_mut(variables).add_field(name, field);
    }

    /// The result must have one of the `wanted` types, if any is given.
    pub fn compile(&self, source: &str, wanted: &[Type]) -> Result<Compiled, Refusal> {
        parse::with_syntax(source, |syntax| {
            let tree = check::check(self, source, syntax).map_err(|faults| parse::describe(source, &faults));
            let tree = tree.map_err(Refusal::Unsound)?;
            if !wanted.is_empty() && !wanted.contains(&tree.ty) {
                return Err(Refusal::Mistyped(tree.ty));
            }
            let program = Program::lower(&tree).map_err(Refusal::Unbuildable)?;
            let estimate = self.variables.get("self").map_or(0, |root| estimate::cost(&tree, root));
            Ok(Compiled { program, ty: tree.ty, estimate })
        })
    }
}
