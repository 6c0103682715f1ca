<?xml version="1.0" encoding="utf-8"?>
<feed xmlns="http://www.w3.org/2005/Atom">
  <id>{{ origin }}/changes.atom</id>
  <title>tochi: changes to buildings</title>
  <author><name>tochi</name></author>
  <updated>{{ updated.format_exact() }}</updated>
  <link rel="self" href="{{ origin }}/changes.atom"/>
  <link rel="alternate" href="{{ origin }}/changes"/>
  {%- if let Some(cursor) = self::get_older_cursor(entries) %}
  <link rel="next" href="{{ origin }}/changes.atom?before={{ cursor }}"/>
  {%- endif %}
  {%- for (entry, name) in entries %}
  <entry>
    <id>urn:tochi:{{ entry.id }}:{{ entry.cursor }}</id>
    <title type="text">{{ entry.id }} {{ name }}</title>
    <summary type="text">{{ entry.summary(Lang::En) }}</summary>
    <updated>{{ entry.recorded_at.format_exact() }}</updated>
    <link href="{{ origin }}/assets/{{ entry.id }}"/>
  </entry>
  {%- endfor %}
</feed>
