//! Writes lists of fixed-size records into a guest in one go, and reads them back.
//!
//! Wasmtime's derived code looks up the guest's memory and the field's offset anew for every field,
//! which for a message costs more than all else that the host does with it. The offsets here are
//! those of the canonical ABI; every test with a real guest checks them.

use std::mem::MaybeUninit;

use wasmtime::component::__internal::{
    CanonicalAbiInfo, InstanceType, InterfaceType, LiftContext, LowerContext,
};
use wasmtime::component::{ComponentNamedList, ComponentType, Lift, Lower, TypedFunc};
use wasmtime::{Result, Store, bail};

use super::bindings::builder::Event;
use super::bindings::stage::{self, Processed};
use super::bindings::types::{Failure, Message, Output, Outputs, Property, Span};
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
unsafe impl Lift for Flat<Output> {
    fn linear_lift_from_flat(
        cx: &mut LiftContext<'_>,
        ty: InterfaceType,
        src: &Self::Lower,
    ) -> Result<Self> {
        Output::linear_lift_from_flat(cx, ty, src).map(Self)
    }

    #[inline]
    fn linear_lift_from_memory(
        _: &mut LiftContext<'_>,
        _: InterfaceType,
        bytes: &[u8],
    ) -> Result<Self> {
        let words = bytes[..Output::SIZE32].as_chunks().0;
        let word = |at: usize| u32::from_le_bytes(words[at]);
        let span = |at: usize| Span { start: word(at), len: word(at + 1) };
        let optional = |at: usize| match words[at][0] {
            0 => Ok(None),
            1 => Ok(Some(span(at + 1))),
            _ => bail!("invalid option discriminant"),
        };
        Ok(Self(Output {
            parent: word(0),
            name: span(1),
            key: optional(3)?,
            label: optional(6)?,
            value: span(9),
            properties: span(11),
        }))
    }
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
    stage: &stage::Guest,
    store: &mut Store<Sandbox>,
    messages: FlatBatch<'_>,
) -> Result<Processed> {
    let process = stage.func_process().func().typed::<_, (FlatProcessed,)>(&*store)?;
    let (FlatProcessed { outputs, failures },) = process.call_async(store, (messages,)).await?;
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
    Ok(function.func().typed::<Params, (Reply,)>(&*store)?.call_async(store, params).await?.0)
}
