//! `transport info`: the capabilities, as tables or as JSON.

use serde_json::{Map, Value, json};
use transport::{
    AtomicOp, Result, Scalar, World,
    backend::{Capabilities, Scope},
};

use crate::{job::Status, output::Output};

/// Each scope, by its peer and its memory.
const SCOPES: [(&str, &str); 4] = [
    ("same node", "allocated"),
    ("same node", "attached"),
    ("other node", "allocated"),
    ("other node", "attached"),
];

pub(crate) fn print(world: &World, json: bool) -> Result<Status> {
    let nodes = (0..world.size())
        .try_fold(0, |most, rank| Ok::<_, transport::Error>(most.max(world.node(rank)? + 1)))?;
    // Shared memory alone has no other node to describe.
    let scopes = &SCOPES[..if world.capabilities().backend == "shm" { 2 } else { 4 }];
    let of = |&(peer, memory): &(&str, &str)| {
        world.capabilities_for(Scope::new(peer == "same node", memory == "attached"))
    };
    let named = of(&scopes[scopes.len() - 1]);
    let heading = json!({
        "backend": named.backend,
        "ranks": world.size(),
        "nodes": nodes,
        "library": named.library,
        "provider": named.provider,
        "device": named.device,
        "modelled": named.modelled,
    });

    let (output, choices) = (Output::new(world), transport::aggregate::choices(world)?);
    if json {
        let describe = |scope: &(&str, &str)| {
            let mut fields = fields(json!({"peer": scope.0, "memory": scope.1}));
            fields.extend(properties(of(scope)));
            fields.insert("atomics".into(), atomics(of(scope)).into());
            fields
        };
        let mut all = fields(heading);
        all.insert("scopes".into(), scopes.iter().map(describe).collect());
        all.insert("aggregation".into(), json!(choices));
        return output.json(&all).map(|()| Status::SUCCESS);
    }

    for (name, value) in fields(heading).iter().filter(|(_, value)| *value != "") {
        output.line(format_args!("{name:10}{}", text(value)))?;
    }
    let row = |name: &str, cells: &mut dyn Iterator<Item = String>| {
        let cells: String = cells.map(|cell| format!("{cell:12}")).collect();
        output.line(format!("{:18}{cells}", name.replace('_', " ")).trim_end())
    };
    output.line("")?;
    row("peer", &mut scopes.iter().map(|scope| scope.0.into()))?;
    row("memory", &mut scopes.iter().map(|scope| scope.1.into()))?;
    for name in properties(named).keys() {
        row(name, &mut scopes.iter().map(|scope| text(&properties(of(scope))[name])))?;
    }
    for (position, scope) in scopes.iter().enumerate() {
        let same = |other: &&(&str, &str)| atomics(of(other)) == atomics(of(scope));
        if !scopes[..position].iter().any(|earlier| same(&earlier)) {
            let names: Vec<_> =
                scopes.iter().filter(same).map(|(p, m)| format!("{p}, {m}")).collect();
            output.line(format_args!("\nwhere atomics run ({})", names.join("; ")))?;
            atomics_table(of(scope)).iter().try_for_each(|line| output.line(line.trim_end()))?;
        }
    }
    output.line("\n* marks atomics that are not known to be coherent with the CPU's")?;
    output.line("\nhow aggregation treats u64 cells")?;
    choices.iter().try_for_each(|choice| output.line(choice))?;
    Ok(Status::SUCCESS)
}

fn fields(object: Value) -> Map<String, Value> {
    object.as_object().cloned().unwrap_or_default()
}

fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Bool(flag) => if *flag { "yes" } else { "no" }.into(),
        Value::Null => "no limit".into(),
        other => other.to_string(),
    }
}

fn properties(capabilities: &Capabilities) -> Map<String, Value> {
    let limit = |limit: usize| (limit < usize::MAX / 16).then_some(limit);
    fields(json!({
        "mapped": capabilities.mapped,
        "passive_progress": capabilities.passive_progress,
        "ordered_puts": capabilities.ordered_puts,
        "any_thread": capabilities.any_thread,
        "max_message": limit(capabilities.max_message),
        "max_transfer": limit(capabilities.max_transfer),
        "max_atomic_count": limit(capabilities.max_atomic_count),
        "max_regions": limit(capabilities.max_regions),
    }))
}

fn atomics(capabilities: &Capabilities) -> Map<String, Value> {
    let of_type = |&scalar: &Scalar| {
        let of_op = |op: AtomicOp| {
            let cost = capabilities.atomic(scalar, op);
            (op.name(), json!({"site": cost.site.to_string(), "cpu_coherent": cost.cpu_coherent}))
        };
        (scalar.to_string(), scalar.ops().each().map(of_op).collect())
    };
    Scalar::ALL.iter().map(of_type).collect()
}

fn atomics_table(capabilities: &Capabilities) -> Vec<String> {
    let line = |name: &str, cell: &dyn Fn(Scalar) -> String| {
        let cells = Scalar::ALL.iter().map(|&scalar| format!("{:10}", cell(scalar)));
        format!("{name:14}{}", cells.collect::<String>())
    };
    let of_op = |&op: &AtomicOp| {
        line(op.name(), &|scalar| match capabilities.atomic(scalar, op) {
            _ if !scalar.ops().has(op) => "-".into(),
            cost => format!("{}{}", cost.site, if cost.cpu_coherent { "" } else { "*" }),
        })
    };
    let heading = line("", &|scalar| scalar.to_string());
    std::iter::once(heading).chain(AtomicOp::ALL.iter().map(of_op)).collect()
}
