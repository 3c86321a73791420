//! The examples beside the sample plugins do as their comments say.

use std::fs;

use super::{ReservedPort, assert_mentions, bare_folder, json_values, lines_of};
use crate::support::{Folder, eventually, root};

/// A copy of the example in its place, and the commands that its comment gives.
fn example<const N: usize>(name: &str) -> (Folder, [String; N]) {
    let folder = bare_folder();
    std::os::unix::fs::symlink(root().join("target"), folder.path("target")).unwrap();
    let original = root().join("plugins").join(name);
    let inputs = walkdir::WalkDir::new(original.join("in")).into_iter().flatten();
    let configs = original.read_dir().unwrap().map(|entry| entry.unwrap().path());
    for path in inputs.map(walkdir::DirEntry::into_path).chain(configs).filter(|it| it.is_file()) {
        folder
            .write(path.strip_prefix(root()).unwrap().to_str().unwrap(), fs::read(&path).unwrap());
    }
    let config = folder.lines(&format!("plugins/{name}/host.toml"));
    let commands = config.iter().filter_map(|line| line.strip_prefix("#     host "));
    (folder, Vec::from_iter(commands.map(str::to_owned)).try_into().unwrap())
}

fn edit(folder: &Folder, name: &str, old: &str, new: &str) {
    folder.write(name, lines_of(folder.lines(name)).replace(old, new));
}

#[test]
fn uppercase_prints_capitals() {
    let (folder, [run]) = example("uppercase");
    let input = lines_of(folder.lines("plugins/uppercase/in/words.txt"));
    assert_eq!(folder.output_of(&run), input.to_uppercase());
}

#[test]
fn invoice_writes_each_total_once() {
    let (folder, [run]) = example("invoice");
    let totals =
        folder.output_of("run --plugin @invoice --key InvoiceNo --input plugins/invoice/in/*.csv");
    assert!(totals.lines().count() > 1);
    for _ in 0..2 {
        folder.host(&run).ok();
        assert_eq!(lines_of(folder.lines("plugins/invoice/out/invoices.jsonl")), totals);
    }
}

#[test]
fn audit_logs_two_results_and_a_late_payment() {
    let (folder, [run, list]) = example("audit");
    let log = folder.host(&run).exits(3).stderr;
    assert_eq!(log.matches("INFO result B").count(), 2, "{log}");
    let scrap = folder.host(&list).ok();
    assert_eq!(scrap.lines().len(), 1);
    assert_mentions(&scrap.stdout, &["pairs  B1  late"]);
}

#[test]
fn paid_prints_two_orders_and_scraps_the_third() {
    let (folder, [run]) = example("paid");
    let mut host = folder.background(&run);
    host.wait_for_stderr("key `A3` (expired)");
    let printed = json_values(&host.stop().ok().stdout);
    assert_eq!(Vec::from_iter(printed.iter().map(|order| &order["key"])), ["A1", "A2"]);
}

#[test]
fn sequence_goes_on_from_its_cursor() {
    let (folder, [run]) = example("sequence");
    assert_eq!(folder.output_of(&run), lines_of(1..=20));
    edit(&folder, "plugins/sequence/host.toml", "last = 20", "last = 23");
    assert_eq!(folder.output_of(&run), lines_of(21..=23));
}

#[test]
fn thumbnail_writes_each_image_under_its_name() {
    let (folder, [run]) = example("thumbnail");
    folder.host(&run).ok();
    let image = |side, name: &str| {
        let name = name.replace('/', if side == "out" { "%2F" } else { "/" });
        fs::read(folder.path(&format!("plugins/thumbnail/{side}/{name}")))
    };
    for name in ["dusk.jpg", "glow.jpg"] {
        assert!(image("out", name).unwrap().starts_with(b"\xff\xd8"));
    }
    for name in ["wheel.png", "patterns/squares.png"] {
        let width =
            |side| u32::from_be_bytes(image(side, name).unwrap()[16..20].try_into().unwrap());
        assert_eq!(width("out"), width("in") / 2);
    }
}

#[test]
fn connect_holds_the_orders_until_the_warehouse_is_up() {
    let (folder, [shop, warehouse]) = example("connect");
    let port = ReservedPort::new();
    for config in ["plugins/connect/host.toml", "plugins/connect/warehouse.toml"] {
        edit(&folder, config, "127.0.0.1:8641", &port.address());
    }
    let ask = |line| folder.output_of(&format!("{line} -c plugins/connect/host.toml"));
    let mut shop = folder.background(&shop).serving();
    eventually("the orders", || (ask("queue size outbox") == "2\n").then_some(()));
    shop.wait_for_stderr("warehouse-up");
    assert_eq!(shop.stdout(), "");

    let _warehouse = folder.background(&warehouse);
    assert_eq!(ask("retry wait warehouse-up").trim(), "ok");
    shop.wait_for_stdout(&lines_of(folder.lines("plugins/connect/in/orders.jsonl")));
    shop.stop().ok();
}

#[test]
fn running_total_goes_on_from_the_last_run() {
    let (folder, [run, get]) = example("running-total");
    let totals = json_values(&folder.output_of(&run));
    assert_eq!(Vec::from_iter(totals.iter().map(|it| &it["total"])), ["19.90", "5.00", "20.00"]);
    folder.write("plugins/running-total/in/more.jsonl", "{\"customer\":\"C17\",\"amount\":1}\n");
    folder.host(&run).ok();
    assert_eq!(folder.output_of(&get), "\"21.00\"\n");
}

#[test]
fn invoice_number_gives_none_to_the_invoice_that_fails() {
    let (folder, [run, get]) = example("invoice-number");
    let invoices = json_values(&folder.host(&run).exits(3).stdout);
    assert_eq!(Vec::from_iter(invoices.iter().map(|it| &it["number"])), ["INV-1001", "INV-1002"]);
    assert_eq!(folder.output_of(&get), "1002\n");
}
