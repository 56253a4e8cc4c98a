//! Makes regorus's built-in functions fail as OPA's do, and never silently where OPA's would work.
//!
//! In OPA a function that is given the wrong type is undefined. regorus has a mode for that, but
//! in it every other error is undefined too, and the rule that should have denied is then skipped.

use regorus::unstable::{BUILTINS, Parser, Ref};
use regorus::{Engine, Source, Value};

pub fn install(engine: &mut Engine) -> anyhow::Result<()> {
    // The functions want to know where their arguments were written.
    let source = Source::from_contents("built-in".to_owned(), "argument".to_owned())?;
    let place = Ref::new(Parser::new(&source)?.parse_expr()?);
    for (&name, &(function, count)) in BUILTINS.iter().filter(|(name, _)| !matches!(**name, "print" | "walk"))
    {
        let places = vec![place.clone(); usize::from(count).max(1)];
        let call = move |arguments: Vec<Value>| {
            function(places[0].span(), &places[..arguments.len()], &arguments, false)
                .or_else(|error| instead(name, &arguments, error))
        };
        engine.add_extension(name.to_owned(), count, Box::new(call))?;
    }
    Ok(())
}

fn instead(name: &str, arguments: &[Value], error: anyhow::Error) -> anyhow::Result<Value> {
    let has_texts = arguments.iter().all(|argument| matches!(argument, Value::String(_) | Value::Number(_)));
    match (name, arguments) {
        // Go formats whatever it is given.
        ("sprintf", [Value::String(format), values]) => Ok(format!("{format} {values}").into()),
        ("to_number", [Value::String(text)]) => Ok(text.parse::<f64>().map_or(Value::Undefined, Value::from)),
        // Go's patterns allow a little more than Rust's.
        _ if name.starts_with("regex.") && has_texts => Err(error),
        _ => Ok(Value::Undefined),
    }
}
