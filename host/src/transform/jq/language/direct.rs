//! Evaluates the usual expressions, which pick, test and rearrange fields, without the interpreter.
//!
//! Any term of jq can yield many values, so the interpreter allocates an iterator for each. Here a
//! term yields one. Where one fails, or yields more, the interpreter starts again on that input, so
//! it alone defines errors and streams.

use jaq_core::ValT;
use jaq_core::load::parse::BinaryOp;
use jaq_core::ops::{Cmp, Math};
use jaq_core::path::Part;

use super::object::Object;
use super::string::Text;
use super::syntax::{Term, literal};
use super::{Interpreter, Value};
use crate::message::Message;

pub(super) enum Direct {
    Input,
    Constant(Value),
    /// The names and positions on the way into the input.
    Path(Vec<Value>),
    Object(Vec<(Text, Direct)>),
    Pipe(Box<[Direct; 2]>),
    Alternative(Box<[Direct; 2]>),
    /// `or` if it is true, and `and` otherwise.
    Logic(bool, Box<[Direct; 2]>),
    Compare(Cmp, Box<[Direct; 2]>),
    Calculate(Math, Box<[Direct; 2]>),
    /// The condition and both branches.
    If(Box<[Direct; 3]>),
    Empty,
    Interpreted(Box<Interpreter>),
}

/// Why there is no value.
pub(super) enum NoValue {
    Empty,
    /// Only the interpreter can tell what the expression does.
    Undecided,
}

impl Direct {
    /// `None` for a term that is likely to yield a stream, or that defines names. `term` compiles.
    pub fn of(term: &Term<'_>) -> Option<Self> {
        let both = |left, right| Some(Box::new([Self::of(left)?, Self::of(right)?]));
        let choice = |condition, then, other| Self::If(Box::new([condition, then, other]));
        let interpreted = || Interpreter::compile(term.clone(), |_| ()).ok().map(Box::new);
        if let Some(value) = constant(term) {
            return Some(Self::Constant(value));
        }
        Some(match term {
            Term::Id => Self::Input,
            Term::Path(start, path) => {
                let steps = path.0.iter().map(|(part, _)| match part {
                    Part::Index(index) => constant(index),
                    Part::Range(..) => None,
                });
                let path = Self::Path(steps.collect::<Option<_>>()?);
                match Self::of(start)? {
                    Self::Input => path,
                    start => Self::Pipe(Box::new([start, path])),
                }
            }
            Term::Obj(fields) => {
                let fields = fields.iter().map(|(name, value)| {
                    let name = Text::from(literal(name)?.into_bytes());
                    let same_field = || Some(Self::Path(vec![Value::Str(name.clone())]));
                    let value = value.as_ref().map_or_else(same_field, Self::of)?;
                    Some((name, value))
                });
                Self::Object(fields.collect::<Option<_>>()?)
            }
            Term::BinOp(left, operator, right) => match operator {
                BinaryOp::Pipe(None) => Self::Pipe(both(left, right)?),
                BinaryOp::Alt => Self::Alternative(both(left, right)?),
                BinaryOp::Or => Self::Logic(true, both(left, right)?),
                BinaryOp::And => Self::Logic(false, both(left, right)?),
                BinaryOp::Cmp(operator) => Self::Compare(*operator, both(left, right)?),
                BinaryOp::Math(operator) => Self::Calculate(*operator, both(left, right)?),
                BinaryOp::Pipe(Some(_)) | BinaryOp::Comma => return None,
                _ => Self::Interpreted(interpreted()?),
            },
            Term::IfThenElse(branches, other) => {
                let other = other.as_deref().map_or(Some(Self::Input), Self::of)?;
                branches.iter().try_rfold(other, |other, (condition, then)| {
                    Some(choice(Self::of(condition)?, Self::of(then)?, other))
                })?
            }
            Term::Call("select", args) if args.len() == 1 => {
                choice(Self::of(&args[0])?, Self::Input, Self::Empty)
            }
            Term::Call("empty", _) => Self::Empty,
            Term::Call(..) | Term::Var(_) | Term::Str(..) | Term::Arr(_) | Term::Neg(_) => {
                Self::Interpreted(interpreted()?)
            }
            _ => return None,
        })
    }

    pub fn run(&self, input: &Value, message: &Message<'_>) -> Result<Value, NoValue> {
        // Which of an empty operand and a failing one prevails is the interpreter's business.
        let operand = |term: &Self| term.run(input, message).map_err(|_| NoValue::Undecided);
        let undecided = |_| NoValue::Undecided;
        Ok(match self {
            Self::Input => input.clone(),
            Self::Constant(value) => value.clone(),
            Self::Path(steps) => {
                steps.iter().try_fold(input.clone(), Value::index).map_err(undecided)?
            }
            Self::Object(fields) => {
                let mut object = Object::with_capacity(fields.len());
                for (name, value) in fields {
                    object.insert(name.clone(), operand(value)?);
                }
                object.into()
            }
            Self::Pipe(terms) => terms[1].run(&terms[0].run(input, message)?, message)?,
            Self::Alternative(terms) => match operand(&terms[0])? {
                left if left.as_bool() => left,
                _ => terms[1].run(input, message)?,
            },
            Self::Logic(decisive, terms) => match operand(&terms[0])?.as_bool() {
                left if left == *decisive => left.into(),
                _ => operand(&terms[1])?.as_bool().into(),
            },
            Self::Compare(operator, terms) => {
                operator.run(&operand(&terms[0])?, &operand(&terms[1])?).into()
            }
            Self::Calculate(operator, terms) => {
                operator.run(operand(&terms[0])?, operand(&terms[1])?).map_err(undecided)?
            }
            Self::If(terms) => {
                let branch = if operand(&terms[0])?.as_bool() { &terms[1] } else { &terms[2] };
                branch.run(input, message)?
            }
            Self::Empty => return Err(NoValue::Empty),
            Self::Interpreted(interpreter) => {
                let mut outputs = interpreter.run(input.clone(), *message);
                let first = outputs.next().ok_or(NoValue::Empty)?.map_err(undecided)?;
                outputs.next().map_or(Ok(first), |_| Err(NoValue::Undecided))?
            }
        })
    }
}

fn constant(term: &Term<'_>) -> Option<Value> {
    match term {
        Term::Num(digits) => Value::from_num(digits).ok(),
        Term::Call("null", args) if args.is_empty() => Some(Value::Null),
        Term::Call(name @ ("true" | "false"), args) if args.is_empty() => {
            Some(Value::Bool(*name == "true"))
        }
        _ => literal(term).map(Value::from),
    }
}
