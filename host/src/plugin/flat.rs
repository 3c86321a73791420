//! Writes lists of fixed-size records into a guest in one go, and reads them back.
//!
//! Wasmtime's derived code looks up the guest's memory and the field's offset anew for every field.
//! With it, a run of three million 100-byte lines from file to file takes 15% more CPU time through
//! the `invoice` builder, and 23% more through the `uppercase` stage (user and system time of the
//! release build with a store, the median of seven alternating runs).
//!
//! The offsets here are those of the canonical ABI; every test with a real guest checks them.
//!
//! The traits' methods are no part of wasmtime's stable API, so Cargo.toml pins its release.

use std::mem::MaybeUninit;

use wasmtime::component::__internal::{
    CanonicalAbiInfo, InstanceType, InterfaceType, LiftContext, LowerContext,
};
use wasmtime::component::{ComponentNamedList, ComponentType, Func, Lift, Lower, TypedFunc};
use wasmtime::{Result, Store, format_err};

use super::bindings::builder::{Answer, Event, Product, Verdict};
use super::bindings::stage::Processed;
use super::bindings::types::{Failure, Message, Output, Outputs, Property, Span};
use super::forms::{Form, StageForm};
use super::sandbox::Sandbox;

/// To a guest it is a `T`.
#[derive(Clone, Copy)]
pub struct Flat<T>(pub T);

pub trait Record: Lower {
    /// `out` has the record's size.
    fn write(&self, out: &mut [u8]);
}

impl Record for Message {
    #[inline]
    fn write(&self, out: &mut [u8]) {
        let spans = [self.key, self.label, self.value, self.properties];
        let [key, label, value, properties] =
            spans.map(|it| u64::from(it.len) << 32 | u64::from(it.start));
        let words =
            [self.id_high, self.id_low, self.time.cast_unsigned(), key, label, value, properties];
        out.copy_from_slice(words.map(u64::to_le_bytes).as_flattened());
    }
}

impl Record for Event {
    #[inline]
    fn write(&self, out: &mut [u8]) {
        let word = u64::from(self.build) | u64::from(self.first) << 32 | (self.kind as u64) << 40;
        out.copy_from_slice(&word.to_le_bytes());
    }
}

// SAFETY: its type and layout are those of `T`.
unsafe impl<T: ComponentType> ComponentType for Flat<T> {
    type Lower = T::Lower;
    const ABI: CanonicalAbiInfo = T::ABI;
    const MAY_REQUIRE_REALLOC: bool = T::MAY_REQUIRE_REALLOC;

    fn typecheck(ty: &InterfaceType, types: &InstanceType<'_>) -> Result<()> {
        T::typecheck(ty, types)
    }
}

// SAFETY: one value is lowered by `T`, and a list is written through a bounds-checked slice.
unsafe impl<T: Record> Lower for Flat<T> {
    fn linear_lower_to_flat<U>(
        &self,
        cx: &mut LowerContext<'_, U>,
        ty: InterfaceType,
        dst: &mut MaybeUninit<Self::Lower>,
    ) -> Result<()> {
        self.0.linear_lower_to_flat(cx, ty, dst)
    }

    fn linear_lower_to_memory<U>(
        &self,
        cx: &mut LowerContext<'_, U>,
        ty: InterfaceType,
        offset: usize,
    ) -> Result<()> {
        self.0.linear_lower_to_memory(cx, ty, offset)
    }

    fn linear_store_list_to_memory<U>(
        cx: &mut LowerContext<'_, U>,
        _: InterfaceType,
        offset: usize,
        items: &[Self],
    ) -> Result<()> {
        // Wasmtime has checked that the guest's allocation lies inside its memory.
        let memory = &mut cx.as_slice_mut()[offset..][..items.len() * T::SIZE32];
        memory.chunks_exact_mut(T::SIZE32).zip(items).for_each(|(out, item)| item.0.write(out));
        Ok(())
    }
}

// SAFETY: it reads only the slice that it is given, and checks each discriminant.
unsafe impl<T: Returned> Lift for Flat<T> {
    fn linear_lift_from_flat(
        cx: &mut LiftContext<'_>,
        ty: InterfaceType,
        src: &Self::Lower,
    ) -> Result<Self> {
        T::linear_lift_from_flat(cx, ty, src).map(Self)
    }

    #[inline]
    fn linear_lift_from_memory(
        _: &mut LiftContext<'_>,
        _: InterfaceType,
        bytes: &[u8],
    ) -> Result<Self> {
        let record = T::read(bytes[..T::SIZE32].as_chunks().0);
        record.map(Self).ok_or_else(|| format_err!("invalid discriminant"))
    }
}

/// A record that a guest returns, read from its bytes.
pub trait Returned: Lift {
    /// `words` has the record's size. `None` if a discriminant is out of range.
    fn read(words: &[[u8; 4]]) -> Option<Self>;
}

#[inline]
fn span(words: &[[u8; 4]], at: usize) -> Span {
    Span { start: u32::from_le_bytes(words[at]), len: u32::from_le_bytes(words[at + 1]) }
}

impl Returned for Output {
    #[inline]
    fn read(words: &[[u8; 4]]) -> Option<Self> {
        let optional = |at: usize| match words[at][0] {
            0 => Some(None),
            1 => Some(Some(span(words, at + 1))),
            _ => None,
        };
        Some(Self {
            parent: u32::from_le_bytes(words[0]),
            name: span(words, 1),
            key: optional(3)?,
            label: optional(6)?,
            value: span(words, 9),
            properties: span(words, 11),
        })
    }
}

impl Returned for Answer {
    #[inline]
    fn read(words: &[[u8; 4]]) -> Option<Self> {
        let verdicts = [Verdict::Accepted, Verdict::Ready, Verdict::Refused, Verdict::Failed];
        Some(Self {
            verdict: *verdicts.get(usize::from(words[0][0]))?,
            deadline: i64::from_le_bytes(*words[2..].as_flattened().first_chunk()?),
            error: span(words, 4),
        })
    }
}

impl Returned for Product {
    #[inline]
    fn read(words: &[[u8; 4]]) -> Option<Self> {
        Some(Self { built: words[0][0] != 0, value: span(words, 1) })
    }
}

/// The WIT's `answers`.
#[derive(ComponentType, Lift)]
#[component(record)]
pub struct FlatAnswers {
    pub data: Vec<u8>,
    pub answers: Vec<Flat<Answer>>,
}

/// The WIT's `products`.
#[derive(ComponentType, Lift)]
#[component(record)]
pub struct FlatProducts {
    pub data: Vec<u8>,
    pub products: Vec<Flat<Product>>,
}

/// The WIT's `outputs`.
#[derive(ComponentType, Lift)]
#[component(record)]
struct FlatOutputs {
    data: Vec<u8>,
    outputs: Vec<Flat<Output>>,
    properties: Vec<Property>,
}

/// The WIT's `processed`.
#[derive(ComponentType, Lift)]
#[component(record)]
struct FlatProcessed {
    outputs: FlatOutputs,
    failures: Vec<Failure>,
}

/// Calls a stage's `process`.
pub async fn process(
    stage: &StageForm,
    store: &mut Store<Sandbox>,
    messages: FlatBatch<'_>,
) -> Result<Processed> {
    let stage = match stage {
        Form::Records(stage) => stage,
        Form::Packed(stage) => return stage.process(store, messages).await,
    };
    let FlatProcessed { outputs, failures } =
        call_flat(*stage.func_process().func(), store, (messages,)).await?;
    let FlatOutputs { data, outputs, properties } = outputs;
    let outputs = outputs.into_iter().map(|Flat(output)| output).collect();
    Ok(Processed { outputs: Outputs { data, outputs, properties }, failures })
}

/// The WIT's `batch`.
#[derive(ComponentType, Lower)]
#[component(record)]
pub struct FlatBatch<'a> {
    pub data: &'a [u8],
    pub messages: &'a [Flat<Message>],
    pub properties: &'a [Property],
}

/// Calls a generated function with the flat forms of its parameters.
pub async fn call<Generated, Params, Reply>(
    function: TypedFunc<Generated, (Reply,)>,
    store: &mut Store<Sandbox>,
    params: Params,
) -> Result<Reply>
where
    Generated: ComponentNamedList + Lower,
    Params: ComponentNamedList + Lower,
    Reply: Lift + 'static,
{
    call_flat(*function.func(), store, params).await
}

/// The same, with the flat form of its reply too.
pub async fn call_flat<Params, Reply>(
    function: Func,
    store: &mut Store<Sandbox>,
    params: Params,
) -> Result<Reply>
where
    Params: ComponentNamedList + Lower,
    Reply: Lift + 'static,
{
    Ok(function.typed::<Params, (Reply,)>(&*store)?.call_async(store, params).await?.0)
}
