//! Unification: finds what the unknown types must be for one type to fit another.

use crate::Type;

/// The most parts that a type may have. A few nested macros can double them again and again.
pub(super) const MAX_PARTS: usize = 256;
const MAX_STEPS: usize = 5_000_000;

#[derive(Default)]
pub(super) struct Inference {
    known: Vec<Option<Type>>,
    /// What the present attempt has replaced in `known`.
    trail: Vec<(usize, Option<Type>)>,
    steps: usize,
    /// Whether a limit was reached, after which no answer counts.
    pub is_exhausted: bool,
}

impl Inference {
    pub fn fresh(&mut self) -> Type {
        self.known.push(None);
        Type::Unknown(self.known.len() - 1)
    }

    /// Whether each argument fits its parameter, whose unknowns are numbered from 0. If so, gives the result's type.
    pub fn apply(&mut self, parameters: &[Type], result: &Type, arguments: &[&Type]) -> Option<Type> {
        let first = self.known.len();
        self.known.extend([None, None]);
        let fits = self.attempt(|this| {
            arguments.iter().zip(parameters).all(|(given, wanted)| this.unify(given, &shifted(wanted, first), 0))
        });
        if !fits {
            self.known.truncate(first);
        }
        fits.then(|| self.resolve(&shifted(result, first)))
    }

    pub fn fits(&mut self, a: &Type, b: &Type) -> bool {
        self.attempt(|this| this.unify(a, b, 0))
    }

    /// The type of a literal's items, of which those so far have the type `earlier`.
    pub fn join(&mut self, earlier: Option<Type>, next: Type) -> Type {
        match earlier {
            None => next,
            Some(earlier) if self.fits(&earlier, &next) => most_general(&earlier, &next).clone(),
            Some(_) => Type::Dyn,
        }
    }

    /// With all that is known so far.
    pub fn resolve(&mut self, ty: &Type) -> Type {
        self.substitute(ty, false, &mut 0)
    }

    /// With `dyn` for what is still unknown.
    pub fn settle(&mut self, ty: &Type) -> Type {
        self.substitute(ty, true, &mut 0)
    }

    fn attempt(&mut self, unify: impl FnOnce(&mut Self) -> bool) -> bool {
        self.trail.clear();
        let fits = unify(self);
        while let Some((index, before)) = self.trail.pop().filter(|_| !fits) {
            self.known[index] = before;
        }
        fits
    }

    fn may_go_on(&mut self, parts: usize) -> bool {
        self.steps += 1;
        self.is_exhausted |= parts > MAX_PARTS || self.steps > MAX_STEPS;
        !self.is_exhausted
    }

    fn substitute(&mut self, ty: &Type, is_final: bool, parts: &mut usize) -> Type {
        *parts += 1;
        match ty {
            _ if !self.may_go_on(*parts) => Type::Faulty,
            Type::Unknown(index) => match self.known[*index].clone() {
                Some(known) => self.substitute(&known, is_final, parts),
                None if is_final => Type::Dyn,
                None => ty.clone(),
            },
            Type::Named(name, parameters) => {
                Type::Named(name, parameters.iter().map(|each| self.substitute(each, is_final, parts)).collect())
            }
            _ => ty.clone(),
        }
    }

    fn unify(&mut self, a: &Type, b: &Type, depth: usize) -> bool {
        if !self.may_go_on(depth) {
            return true;
        }
        if let Type::Unknown(index) = *b {
            let was_known = self.known[index].is_some();
            if self.bind(index, a, depth) {
                return true;
            } else if was_known {
                return false;
            }
        }
        match (a, b) {
            (Type::Unknown(index), _) => self.bind(*index, b, depth),
            (Type::Dyn | Type::Faulty, _) | (_, Type::Dyn | Type::Faulty) => true,
            (_, Type::Unknown(_)) => false,
            (Type::Named("null_type", _), other) | (other, Type::Named("null_type", _)) => other.is_nullable(),
            (Type::Named("type", _), Type::Named("type", _)) => true,
            (Type::Named(this, these), Type::Named(that, those)) => {
                this == that && these.iter().zip(those).all(|(a, b)| self.unify(a, b, depth + 1))
            }
            _ => a == b,
        }
    }

    /// An unknown that is bound already widens to whichever of the two types says less.
    fn bind(&mut self, index: usize, ty: &Type, depth: usize) -> bool {
        let before = self.known[index].clone();
        if *ty == Type::Unknown(index) || before.as_ref() == Some(ty) {
            return true;
        }
        let bound = match &before {
            Some(before) if !self.unify(ty, before, depth + 1) => return false,
            Some(before) => most_general(ty, before).clone(),
            None => ty.clone(),
        };
        if self.mentions(&bound, index, depth) {
            return before.is_some();
        }
        self.known[index] = Some(bound);
        self.trail.push((index, before));
        true
    }

    fn mentions(&mut self, ty: &Type, wanted: usize, depth: usize) -> bool {
        match ty {
            _ if !self.may_go_on(depth) => true,
            Type::Unknown(index) if *index == wanted => true,
            Type::Unknown(index) => self.known[*index].clone().is_some_and(|ty| self.mentions(&ty, wanted, depth + 1)),
            _ => ty.parameters().iter().any(|parameter| self.mentions(parameter, wanted, depth + 1)),
        }
    }
}

fn shifted(ty: &Type, by: usize) -> Type {
    match ty {
        Type::Unknown(index) => Type::Unknown(index + by),
        Type::Named(name, parameters) => Type::Named(name, parameters.iter().map(|each| shifted(each, by)).collect()),
        _ => ty.clone(),
    }
}

fn most_general<'t>(a: &'t Type, b: &'t Type) -> &'t Type {
    if says_no_more(a, b) { a } else { b }
}

fn says_no_more(a: &Type, b: &Type) -> bool {
    match (a, b) {
        (Type::Dyn | Type::Unknown(_), _) | (Type::Named("type", _), Type::Named("type", _)) => true,
        (Type::Named(this, these), Type::Named(that, those)) => {
            this == that && these.iter().zip(those).all(|(a, b)| says_no_more(a, b))
        }
        _ => a == b,
    }
}
