//! Webhook messages are sent outside any transaction, and independently of each other.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::process::Stdio;

use crate::support::engine::on_both_engines;
use crate::support::harness::Sandbox;
use crate::support::mirror::{Fault, Mirror};

on_both_engines! {
    a_slow_webhook_blocks_no_writer_and_gets_its_message_once,
    a_rejected_message_is_retried_and_does_not_block_later_ones,
}

fn enqueue_messages(sandbox: &Sandbox, webhook_url: &str, messages: &[&str]) {
    let settings = String::from_utf8(sandbox.read("tochi-data/tochi.toml")).unwrap();
    sandbox.write("tochi-data/tochi.toml", format!("webhook_url = '{webhook_url}'\n{settings}"));
    for message in messages {
        sandbox
            .execute_sql(&format!("INSERT INTO announcements (message) VALUES ('{message}')"))
            .unwrap();
    }
}

fn a_slow_webhook_blocks_no_writer_and_gets_its_message_once(sandbox: &Sandbox) {
    let _mirror = Mirror::start_empty(sandbox);
    let webhook = TcpListener::bind("127.0.0.1:0").unwrap();
    enqueue_messages(sandbox, &format!("http://{}/", webhook.local_addr().unwrap()), &["first"]);
    let mut sender = sandbox.command(&["watch", "check"]).stdout(Stdio::null()).spawn().unwrap();
    let (mut connection, _) = webhook.accept().unwrap();

    // This command writes. If the sender blocked it, the sender's request would time out and fail.
    sandbox.run_ok(&["watch", "check"]);
    webhook.set_nonblocking(true).unwrap();
    assert!(webhook.accept().is_err(), "the message was sent twice");

    connection.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n").unwrap();
    assert!(sender.wait().unwrap().success());
    let mut request = String::new();
    connection.read_to_string(&mut request).unwrap();
    assert!(request.contains("first"), "{request}");
    assert_eq!(sandbox.query_int("SELECT COUNT(*) FROM announcements"), 0);
}

fn a_rejected_message_is_retried_and_does_not_block_later_ones(sandbox: &Sandbox) {
    let mirror = Mirror::start_empty(sandbox);
    mirror.put("/hook", "ok");
    enqueue_messages(sandbox, &format!("{}/hook", mirror.url), &["first", "second"]);
    let list_accepted = || -> Vec<_> {
        let requests = mirror.take_requests("/hook").into_iter();
        requests.filter(|request| request.status == 200).map(|request| request.body).collect()
    };
    mirror.inject_fault("/hook", 1, &Fault::Status(400, "Server: strict"));
    sandbox.assert_partial_failure(&["watch", "check"], &["the webhook answers 400"]);
    assert_eq!(list_accepted(), [r#"{"text":"second"}"#]);
    sandbox.run_ok(&["watch", "check"]);
    sandbox.run_ok(&["watch", "check"]);
    assert_eq!(list_accepted(), [r#"{"text":"first"}"#]);
}
