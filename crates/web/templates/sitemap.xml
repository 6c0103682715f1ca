<?xml version="1.0" encoding="utf-8"?>
{%- let (root_tag, entry_tag) = self.get_tag_names() %}
<{{ root_tag }} xmlns="http://www.sitemaps.org/schemas/sitemap/0.9">
{%- for (path, modified_at) in entries %}
<{{ entry_tag }}><loc>{{ origin }}{{ path }}</loc>{% if let Some(time) = modified_at %}<lastmod>{{ time }}</lastmod>{% endif %}</{{ entry_tag }}>
{%- endfor %}
</{{ root_tag }}>
